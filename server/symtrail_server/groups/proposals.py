"""Proposes signed permutations of features without trying them all.

A symmetry must preserve the coefficients of a linear fit. A beam search assigns one feature at a
time, and keeps the assignments that preserve them best. It keeps a separate beam for each feature
that can be the first one moved, so the proposals include generators of the whole group.
"""

import numpy as np

from symtrail_server.groups.frame import StateMap
from symtrail_server.groups.scan import ranks_within
from symtrail_server.groups.transitions import Transitions

MAX_PROPOSALS = 128
# From so many steps the fit ranks a true map among the first few for each feature.
_AMPLE_STEPS, _PROPOSALS_PER_FEATURE, _FEWEST_PROPOSALS = 1000, 4, 32

_BEAM = 2048  # shared among the features
_STARTS_PER_BEAM = 5  # so that one first move cannot crowd out all others
_SIGNS = np.array([1, -1])


def propose(data: Transitions) -> list[StateMap]:
    """Maps worth testing, none of them the identity. Features that never varied stay in place."""
    frame = data.frame
    if frame.images:
        return frame.image_maps()
    live = np.flatnonzero(data.varies)
    if not len(live):
        return []
    maps, most = [], max(_FEWEST_PROPOSALS, _PROPOSALS_PER_FEATURE * len(live))
    for choices in _search(*_structure(data, live))[: most if data.fair >= _AMPLE_STEPS else None]:
        targets, signs = np.arange(len(data.varies)), np.ones(len(data.varies))
        targets[live], signs[live] = live[choices // 2], _SIGNS[choices % 2]
        maps.append(frame.signed_permutation(targets, signs))
    return maps


def _mismatch(first: np.ndarray, second: np.ndarray, noise: np.ndarray) -> np.ndarray:
    """0 for equal numbers and up to 2 for opposite ones, fading where both are within noise."""
    return (first - second) ** 2 / (first**2 + second**2 + noise)


def _structure(data: Transitions, live: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The cost of each choice for each feature, and links between features with their noise.

    Choice 2t sends a feature to t, and 2t + 1 to −t. A link changes sign with either feature.
    """
    steps, width = np.arange(data.fair), len(live)
    places = data.coordinates[data.source[steps]][:, live]
    outcomes = data.outcomes(steps, data.coordinates)[:, [*live, -2]]
    # Collisions would drown the ordinary dynamics.
    low, high = np.quantile(outcomes, [0.1, 0.9], axis=0)
    outcomes = np.where(
        high > low, np.clip(outcomes, 1.5 * low - high / 2, 1.5 * high - low / 2), outcomes
    )
    mean, spread = places.mean(axis=0), data.spread[live]
    actions = data.actions[steps, None] == np.unique(data.actions[steps])
    design = np.hstack([(places - mean) / spread, actions])
    inverse = np.linalg.inv(design.T @ design + 1e-6 * len(design) * np.eye(design.shape[1]))
    weights = inverse @ (design.T @ outcomes)
    size = outcomes.std(axis=0) + data.outcome_resolution[[*live, -2]]
    misses = (outcomes - design @ weights).var(axis=0)
    noise = 16 * np.outer(inverse.diagonal(), misses) + 0.04 * misses + (0.05 * size) ** 2
    slopes, slope_noise = weights[:width] / spread[:, None], noise[:width] / spread[:, None] ** 2
    # Products of the actions' effects don't depend on how the actions are numbered.
    effects = weights[width:, :width] - weights[width:, :width].mean(axis=0)
    power, effect_noise = (effects**2).mean(axis=0), noise[width:, :width].mean(axis=0)
    product_noise = np.outer(power + effect_noise, effect_noise + 0.01 * power)
    links = np.stack([slopes[:, :width], slopes[:, :width].T, effects.T @ effects / len(effects)])
    link_noise = np.stack(
        [slope_noise[:, :width], slope_noise[:, :width].T, product_noise + product_noise.T]
    )

    own = np.zeros((width, width, 2))
    for link, blur in zip(links[1:], link_noise[1:], strict=True):
        values, blurs = link.diagonal(), blur.diagonal()
        own += _mismatch(values[:, None], values, blurs[:, None] + blurs)[..., None]
    pull, blurs = slopes[:, width], slope_noise[:, width]
    own += _mismatch(
        pull[:, None, None] * _SIGNS, pull[:, None], (blurs[:, None] + blurs)[..., None]
    )
    # An image must fall where the data lies, or it could never be tested.
    shift = (mean[:, None, None] * _SIGNS - mean[:, None]) / (spread[:, None] + spread)[..., None]
    stretch = np.log(spread[:, None] / spread)[..., None]
    own += 0.5 * shift**2 + 0.5 * stretch**2
    allowed = (abs(shift) < 2) & (abs(stretch) < 2)
    allowed &= data.frame.can_swap[np.ix_(live, live)][..., None]
    allowed[..., 1] &= data.frame.can_negate[live][:, None]
    return np.where(allowed, own, np.inf).reshape(width, -1), links, link_noise


def _linked_order(strength: np.ndarray) -> list[int]:
    """Features in an order in which each is strongly tied to those before it."""
    order = [int(strength.sum(axis=1).argmax())]
    while len(order) < len(strength):
        ties = strength[order].sum(axis=0)
        ties[order] = -1
        order.append(int(ties.argmax()))
    return order


def _search(own: np.ndarray, links: np.ndarray, noise: np.ndarray) -> np.ndarray:
    """The most promising assignments, as a row of choices each."""
    width = len(own)
    order = _linked_order((links**2 / (links**2 + noise)).sum(axis=0))
    beam = _BEAM // width
    per_start = beam // _STARTS_PER_BEAM
    signed = np.kron(links, np.outer(_SIGNS, _SIGNS))
    signed_noise = np.kron(noise, np.ones((2, 2)))
    choices, costs = np.zeros((1, 0), np.int64), np.zeros(1)
    starts = np.full(1, -1)  # where each assignment first left the identity, and how
    for depth, feature in enumerate(order):
        totals = costs[:, None] + own[feature]
        for earlier, chosen in zip(order, choices.T, strict=False):
            link, blur = (values[:, earlier, feature, None, None] for values in (links, noise))
            table = _mismatch(link, signed, blur + signed_noise).sum(axis=0)
            table[np.kron(np.eye(width, dtype=bool), np.ones((2, 2), bool))] = np.inf
            totals += table[chosen]
        cutoff = np.sort(totals, axis=1)[:, min(per_start, 2 * width) - 1, None]
        cutoff[starts < 0] = np.inf
        parents, picks = np.nonzero(np.isfinite(totals) & (totals <= cutoff))
        costs, starts = totals[parents, picks], starts[parents]
        starts = np.where((starts < 0) & (picks != 2 * feature), depth * 2 * width + picks, starts)
        keep = np.flatnonzero(_ranks(starts, costs) < per_start)
        keep = keep[_ranks(starts[keep] // (2 * width), costs[keep]) < beam]
        choices = np.column_stack([choices[parents[keep]], picks[keep]])
        costs, starts = costs[keep], starts[keep]
    best = np.lexsort((costs, _ranks(starts // (2 * width), costs)))
    return choices[best[starts[best] >= 0][:MAX_PROPOSALS]][:, np.argsort(order)]


def _ranks(labels: np.ndarray, costs: np.ndarray) -> np.ndarray:
    return ranks_within(labels, np.lexsort((costs, labels)))
