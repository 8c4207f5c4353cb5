"""A robust polynomial model of a step's outcome, given its state and action."""

from functools import cache
from itertools import combinations_with_replacement

import numpy as np

_STEPS_PER_TERM = 4
_MAX_TERMS = 200
_MAX_LINEAR_TERMS = 700  # a linear map per action may cost more, as nothing simpler will do
_MAX_FITTED_STEPS = 3000
_RIDGE = 1e-9
_REWEIGHTINGS = 2


class Model:
    """A polynomial shared by all actions, plus a smaller one per action.

    `errors` holds each step's leave-one-out error, and `residuals` its plain one.
    """

    def __init__(
        self,
        places: np.ndarray,
        actions: np.ndarray,
        outcomes: np.ndarray,
        n_actions: int,
        resolution: np.ndarray,
    ) -> None:
        self._centre, self._n_actions = places.mean(axis=0), n_actions
        self._scale = places.std(axis=0) + 1e-30
        self._terms, self._own_terms = _choose_terms(places.shape[1], n_actions, len(places))
        design = self._design(places, actions)
        step = max(len(design) // max(_MAX_FITTED_STEPS, _STEPS_PER_TERM * design.shape[1]), 1)
        fitted, wanted = design[::step], outcomes[::step]
        plain, weights = fitted.T @ fitted, np.ones(len(fitted))
        for remaining in range(_REWEIGHTINGS, -1, -1):
            # Few steps lose weight, so taking theirs away is quicker than summing all anew.
            lost = fitted[weights < 1] * np.sqrt(1 - weights[weights < 1, None])
            gram = plain - lost.T @ lost
            gram[np.diag_indices_from(gram)] += _RIDGE * (gram.diagonal() + len(fitted))
            self._weights = np.linalg.solve(gram, fitted.T @ (wanted * weights[:, None]))
            if remaining:
                # Collisions and the like would spoil the fit of all ordinary steps.
                misses = np.ascontiguousarray(abs(wanted - fitted @ self._weights).T)
                usual = np.sort(misses)[:, round(0.8 * (len(fitted) - 1))] + resolution
                weights = 1 / np.maximum((misses / usual[:, None]).max(axis=0) / 4, 1) ** 2
        self.residuals = outcomes - design @ self._weights
        leverage = weights * np.einsum("ts,ts->s", np.linalg.inv(gram) @ fitted.T, fitted.T)
        self.errors = abs(self.residuals)
        self.errors[::step] /= np.maximum(1 - leverage, 0.02)[:, None]

    def predict(self, places: np.ndarray, actions: np.ndarray) -> np.ndarray:
        return self._design(places, actions) @ self._weights

    def predict_each_action(self, places: np.ndarray) -> np.ndarray:
        """(actions, steps, outcomes)."""
        powers = self._powers(places)
        shared, own = np.split(self._weights, [powers.shape[1]])
        own = own.reshape(self._n_actions, self._own_terms, -1)
        return powers @ shared + powers[:, : self._own_terms] @ own

    def _powers(self, places: np.ndarray, room: int = 0) -> np.ndarray:
        """A column for each term, and `room` more of zeros."""
        padded = np.vstack([np.ones(len(places)), ((places - self._centre) / self._scale).T])
        powers = np.zeros((len(self._terms) + room, len(places)))
        first, second, third = self._terms.T
        products = np.take(padded, first, axis=0, out=powers[: len(first)], mode="clip")
        products *= padded[second]
        products *= padded[third]
        return powers.T

    def _design(self, places: np.ndarray, actions: np.ndarray) -> np.ndarray:
        rows = self._powers(places, self._n_actions * self._own_terms).T
        own = rows[len(self._terms) :].reshape(self._n_actions, self._own_terms, len(places))
        taken = actions == np.arange(self._n_actions)[:, None, None]
        np.multiply(rows[: self._own_terms], taken, out=own)
        return rows.T


def _choose_terms(width: int, n_actions: int, steps: int) -> tuple[np.ndarray, int]:
    """The richest terms that the data can fit, and how many of the first are also per action."""
    linear, quadratic, cubic = (_monomials(width, degree) for degree in (1, 2, 3))
    pure = np.array([(0, i, i) for i in range(1, width + 1)], np.int64).reshape(-1, 3)
    squares = np.vstack([linear, pure])
    cubes = np.vstack([squares, pure[:, [1, 1, 1]]])
    for terms, own, most in (
        (cubic, len(quadratic), _MAX_TERMS // 2),
        (cubic, len(linear), _MAX_TERMS // 2 + 10),
        (quadratic, len(linear), _MAX_TERMS),
        (cubes, len(linear), _MAX_LINEAR_TERMS),
        (cubes, 1, _MAX_LINEAR_TERMS),
        (squares, 1, _MAX_LINEAR_TERMS),
    ):
        if len(terms) + n_actions * own <= min(most, steps // _STEPS_PER_TERM):
            return terms, own
    return linear, 1


@cache
def _monomials(width: int, degree: int) -> np.ndarray:
    """Triples of factors, lowest degree first; 0 stands for the constant 1."""
    triples = np.array(list(combinations_with_replacement(range(width + 1), 3)))
    return triples[np.count_nonzero(triples, axis=1) <= degree]
