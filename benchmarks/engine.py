"""Counting and the join through the public API, beside their peers.

python -m benchmarks.engine [--all-peers]
"""

import sys
from collections.abc import Iterator
from functools import partial

import numpy as np
from gymnasium.spaces import Discrete

import symtrail
from benchmarks import peers
from benchmarks.figures import Figure, best_of, cpu_time, show
from benchmarks.workloads import SETTINGS, WORKLOADS, Workload, add_all, wide

_REFRESHES, _NEW_STEPS = 100, 1000


def filled(client: symtrail.Client, workload: Workload, episodes: list) -> symtrail.Detector:
    for name in client.detectors():
        client.delete(name)
    spaces = Discrete(workload.n_states), Discrete(workload.n_actions)
    detector = client.detector("benchmark", *spaces, **SETTINGS)
    add_all(detector, episodes)
    return detector


def listed(detector: symtrail.Detector) -> int:
    return sum(map(len, detector.pairs()))


def counting(client: symtrail.Client, name: str) -> Figure:
    workload = WORKLOADS[name](length=200)
    episodes, millions = list(workload.episodes()), workload.lengths.sum() / 1e6
    numbered = list(peers.numbered(workload).episodes())
    count = partial(peers.count_with_counter, numbered, workload.n_actions)
    ours, peer = best_of(9, lambda: filled(client, workload, episodes), count)
    # Asking the detector itself would refresh, and add the pairs' index to its memory.
    tally = client.backend._detectors["benchmark"].keeper.latest.tally
    assert len(tally.trails) == len(count())
    detail = (
        f"{millions / ours:.1f}M steps/s against {millions / peer:.1f}M; "
        f"{tally.nbytes / len(tally.trails):.0f} bytes for each of {len(tally.trails):,} counts"
    )
    return Figure(f"Counting {name}, against `Counter`", peer / ours, detail, least=4)


def most_partners(detector: symtrail.Detector) -> int:
    n_actions, keys = detector.action_space.n, []
    for page in detector.pairs():
        keys.append(page.observations * n_actions + page.actions)
        keys.append(page.partner_observations * n_actions + page.partner_actions)
    return int(np.bincount(np.concatenate(keys)).max())


def joining(client: symtrail.Client, name: str, all_peers: bool) -> Iterator[Figure]:
    workload = WORKLOADS[name]()
    episodes, matrix = list(workload.episodes()), peers.count_matrix(workload)
    ours, pairs = min(cpu_time(listed, filled(client, workload, episodes)) for _ in range(3))
    rivals = {"SciPy": partial(peers.join_with_scipy, matrix)}
    if name == "grid":  # elsewhere it takes minutes
        rivals["DuckDB"] = partial(peers.join_with_duckdb, peers.duckdb_table(matrix))
    if name == "grid" or all_peers:
        most = most_partners(client.detector("benchmark"))
        rivals["sparse_dot_topn"] = partial(peers.join_with_sparse_dot_topn, matrix, most)
    for rival, join in rivals.items():
        seconds, found = min(cpu_time(join) for _ in range(3 if name == "grid" else 1))
        assert abs(found - pairs) <= 1e-3 * pairs * (rival == "sparse_dot_topn"), (rival, found)
        detail = (
            f"{ours:.3g} s against {seconds:.3g} s; {pairs:,} pairs of {matrix.shape[0]:,} keys"
        )
        least = 3 if rival == "SciPy" else 0
        yield Figure(f"The join of {name}, against {rival}", seconds / ours, detail, least)


def staying_fresh(client: symtrail.Client) -> Figure:
    workload = wide(5_000_000 + _REFRESHES * _NEW_STEPS)
    episodes, few = list(workload.episodes()), _NEW_STEPS // workload.lengths[0]
    detector, times = filled(client, workload, episodes[: -_REFRESHES * few]), []
    listed(detector)
    for first in range(len(episodes) - _REFRESHES * few, len(episodes), few):
        add_all(detector, episodes[first : first + few])
        seconds, pairs = cpu_time(listed, detector)
        times.append(seconds)
    full, expected = min(cpu_time(listed, filled(client, workload, episodes)) for _ in range(2))
    assert pairs == expected
    detail = (
        f"the mean of {_REFRESHES} in a row is {np.mean(times) * 1e3:.0f} ms, the median "
        f"{np.median(times) * 1e3:.0f} ms, and a full join {full * 1e3:.0f} ms"
    )
    label = "All pairs of wide after 1,000 new steps, as a share of a full join"
    return Figure(label, np.mean(times) / full, detail, most=0.05)


def figures(all_peers: bool = False) -> Iterator[Figure]:
    with symtrail.connect() as client:
        for name in WORKLOADS:
            yield counting(client, name)
        for name in WORKLOADS:
            yield from joining(client, name, all_peers)
        yield staying_fresh(client)


if __name__ == "__main__":
    show(figures("--all-peers" in sys.argv))
