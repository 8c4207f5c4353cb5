"""The two rules: from a copy of the counts to the pairs that are served."""

from collections.abc import Callable
from functools import cache, partial
from typing import NamedTuple

import numpy as np

from symtrail.settings import Declaration
from symtrail_server.counts.tally import Tally
from symtrail_server.counts.trails import TrailRows
from symtrail_server.counts.transitions import Outcomes
from symtrail_server.pairs import chi, notes
from symtrail_server.pairs.agreement import FEW_PAIRS, MARGIN_WHILE_FEW, VALUE, reach
from symtrail_server.pairs.index import build_index
from symtrail_server.pairs.model import estimate
from symtrail_server.pairs.pair_set import PairSet
from symtrail_server.pairs.search import Search
from symtrail_server.pairs.solver import UnsettledError
from symtrail_server.pairs.uncertainty import agreement_of

# Shares are summed in floating point, where 1/4 + 1/6 + 1/12 may fall short of 1/2.
_SHARE_ROUNDING = 1e-12


class Served(NamedTuple):
    pairs: PairSet | None
    explain: Callable[[int], str]
    """The note for `info`, given the number of pairs."""
    join: chi.ChiJoin | None = None
    """What the paper's rule can go on from."""

    @property
    def nbytes(self) -> int:
        return sum(part.nbytes for part in (self.pairs, self.join) if part)


def prepare(declaration: Declaration, tally: Tally, last: Served) -> Callable[[], Served]:
    """Copies what the rule needs. The function returned does the rest, and needs no lock."""
    settings, trails = declaration.settings, tally.trails
    totals = np.where(trails.visits >= settings.min_visits, trails.totals, 0.0)
    keys = np.flatnonzero(totals)
    if len(keys) < 2:
        return partial(_withheld, notes.too_few_keys(declaration, tally.steps, len(tally.keys)))
    if settings.rule == "chi":
        return partial(_by_chi, chi.prepare(tally, totals, settings.threshold, last.join), last)
    counted = tally.transitions.outcomes(), *tally.keys.parts(slice(None)), tally.keys.n_states
    return partial(_verified, declaration, keys, trails.rows(keys), totals[keys], *counted)


def _withheld(note: str) -> Served:
    return Served(None, lambda _: note)


def _by_chi(finish: Callable[[], chi.ChiJoin], last: Served) -> Served:
    join = finish()
    if last.join and last.join.base is join.base:
        return Served(join.pairs, last.explain, join)
    explain = cache(partial(notes.on_chi, join.base))
    return Served(join.pairs, lambda n_pairs: explain(n_pairs > 0), join)


def _verified(
    declaration: Declaration,
    keys: np.ndarray,
    rows: TrailRows,
    totals: np.ndarray,
    outcomes: Outcomes,
    states: np.ndarray,
    actions: np.ndarray,
    n_states: int,
) -> Served:
    settings = declaration.settings
    task = estimate(outcomes, states, actions, n_states, settings.gamma)
    try:
        agreement = agreement_of(task, declaration.n_actions)
    except UnsettledError:
        return _withheld(notes.unsettled(settings.gamma))
    if not agreement.tolerance:
        return _withheld(notes.no_spread(agreement))
    in_task = np.argsort(task.keys)[keys]
    # Equal values are shuffled anew at each refresh, so that a key's nearest partners vary.
    random = np.random.default_rng(int(task.visits.sum()))
    places = agreement.table[in_task, VALUE] + agreement.resolution * random.random(len(keys))
    order = np.argsort(places)
    agreement = agreement._replace(table=agreement.table[in_task[order]])
    places, widths = places[order], reach(agreement)
    lows = np.searchsorted(places, places - widths)
    highs = np.searchsorted(places, places + widths, side="right")
    shares = _as_shares(rows, totals, order)
    index = build_index(shares, np.ones(len(keys)), settings.threshold * (1 - _SHARE_ROUNDING))
    explain = partial(notes.on_verified, declaration, index, agreement, len(states))
    search = Search(index, agreement, lows, highs)
    if search.page((0, 0), FEW_PAIRS)[1] is None:
        search = Search(index, agreement._replace(margin=MARGIN_WHILE_FEW), lows, highs)
    return Served(PairSet(keys[order], search), explain)


def _as_shares(rows: TrailRows, totals: np.ndarray, order: np.ndarray) -> TrailRows:
    sizes = np.diff(rows.starts)[order]
    starts = np.concatenate([[0], np.cumsum(sizes)])
    entries = np.arange(starts[-1]) + np.repeat(rows.starts[order] - starts[:-1], sizes)
    shares = rows.counts[entries] / np.repeat(totals[order], sizes)
    return TrailRows(starts, rows.trails[entries], shares, rows.n_trails)
