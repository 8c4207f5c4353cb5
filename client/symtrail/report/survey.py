"""A detector's most visited keys, with their classes and all their scores."""

from dataclasses import dataclass

import numpy as np
from scipy.sparse import coo_array, csgraph

from symtrail.detector import Detector
from symtrail.spaces import Layout

MAX_KEYS = 700
_REQUEST_BYTES = 8 << 20
_SCORED_BYTES = 256 << 20  # all pairs of keys travel to the server, so large ones are fewer


@dataclass(frozen=True)
class Survey:
    """Keys are ordered by class, the largest first, and those without a partner last."""

    rows: np.ndarray
    actions: np.ndarray
    visits: np.ndarray
    classes: np.ndarray
    """Keys that served pairs connect, numbered from 0; −1 for a key with no partner here."""
    has_partner: np.ndarray
    served: np.ndarray
    chi: np.ndarray
    normalized: np.ndarray


def survey(detector: Detector) -> Survey:
    layout = Layout(detector.observation_space)
    keys = detector.keys(min(MAX_KEYS, int((_SCORED_BYTES / layout.row_bytes) ** 0.5)))
    rows, actions, n = layout.flatten(keys.observations), keys.actions, len(keys)
    number = {
        (row.tobytes(), action): at
        for at, (row, action) in enumerate(zip(rows, actions, strict=True))
    }
    served, has_partner = np.zeros((n, n), bool), np.zeros(n, bool)
    scores = np.zeros((2, n, n))
    step = max(1, _REQUEST_BYTES // (layout.row_bytes * max(n, 1)))
    for first in range(0, n, step):
        some = np.arange(first, min(first + step, n))
        found = detector.partners(layout.restore(rows[some]), actions[some], n)
        assert found.rows is not None
        has_partner[some[found.rows]] = True
        partner_rows = layout.flatten(found.partner_observations)
        for owner, row, action in zip(
            some[found.rows], partner_rows, found.partner_actions, strict=True
        ):
            served[owner, number.get((row.tobytes(), action), owner)] = True
        x, y = some.repeat(n), np.tile(np.arange(n), len(some))
        both = detector.similarity(
            layout.restore(rows[x]), actions[x], layout.restore(rows[y]), actions[y]
        )
        scores[:, x, y] = both.chi, both.normalized
    served = (served | served.T) & ~np.eye(n, dtype=bool)

    components = csgraph.connected_components(coo_array(served))[1]
    sizes = np.bincount(components)
    ranks = np.argsort(np.argsort(-sizes, kind="stable"))
    order = np.argsort(ranks[components], kind="stable")
    classes = np.where(sizes[components] > 1, ranks[components], -1)
    square = np.ix_(order, order)
    by_key = rows[order], actions[order], keys.visits[order], classes[order], has_partner[order]
    return Survey(*by_key, served[square], scores[0][square], scores[1][square])
