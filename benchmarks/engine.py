"""Counting and the full join through the public API, beside their peers.

python -m benchmarks.engine [--quick] [WORKLOAD...]
"""

import time
from collections.abc import Callable
from typing import Any

import click
import numpy as np
from gymnasium.spaces import Discrete

import symtrail
from benchmarks import peers
from benchmarks.workloads import SETTINGS, WORKLOADS, Workload


def best_of(repeats: int, run: Callable, prepare: Callable = tuple) -> tuple[float, Any]:
    """The least CPU time that `run(*prepare())` takes, and its result."""
    times = []
    for _ in range(repeats):
        arguments = prepare()
        started = time.process_time()
        result = run(*arguments)
        times.append(time.process_time() - started)
    return min(times), result


def filled(client: symtrail.Client, workload: Workload, episodes: list) -> symtrail.Detector:
    for name in client.detectors():
        client.delete(name)
    spaces = Discrete(workload.n_states), Discrete(workload.n_actions)
    detector = client.detector("benchmark", *spaces, **SETTINGS)
    for episode in episodes:
        detector.add_episode(*episode)
    detector.flush()
    return detector


def counting(client: symtrail.Client, name: str) -> None:
    workload = WORKLOADS[name](length=200)
    episodes, millions = list(workload.episodes()), workload.lengths.sum() / 1e6
    ours, detector = best_of(3, lambda: filled(client, workload, episodes))
    numbered = list(peers.numbered(workload).episodes())
    peer, counted = best_of(3, lambda: peers.count_with_counter(numbered, workload.n_actions))
    # Asking the detector itself would refresh, and add the pairs' index to its memory.
    tally = client.backend._detectors[detector.name].keeper.latest.tally
    assert len(tally.trails) == len(counted)
    print(
        f"{name}: counting {millions / ours:.1f}M steps/s, Counter {millions / peer:.1f}M, "
        f"{peer / ours:.1f}×; {tally.nbytes / len(counted):.0f} bytes for each of "
        f"{len(counted):,} counts"
    )


def most_partners(detector: symtrail.Detector) -> int:
    n_actions, keys = detector.action_space.n, []
    for page in detector.pairs():
        keys.append(page.observations * n_actions + page.actions)
        keys.append(page.partner_observations * n_actions + page.partner_actions)
    return int(np.bincount(np.concatenate(keys)).max())


def joining(client: symtrail.Client, name: str, quick: bool) -> None:
    workload = WORKLOADS[name]()
    episodes, matrix = list(workload.episodes()), peers.count_matrix(workload)
    ours, pairs = best_of(
        3,
        lambda detector: sum(map(len, detector.pairs())),
        lambda: [filled(client, workload, episodes)],
    )
    print(f"{name}: join {ours:.3f} s for {pairs:,} pairs of {matrix.shape[0]:,} keys")
    rivals = {}
    if name != "zipf":  # its prefix filter is of no use there, and it takes minutes
        rivals["SciPy"] = lambda: peers.join_with_scipy(matrix)
    if name == "grid":  # elsewhere it takes minutes
        table = peers.duckdb_table(matrix)
        rivals["DuckDB"] = lambda: peers.join_with_duckdb(table)
    if name == "grid" or not quick:
        most = most_partners(client.detector("benchmark"))
        rivals["sparse_dot_topn"] = lambda: peers.join_with_sparse_dot_topn(matrix, most)
    for rival, join in rivals.items():
        seconds, found = best_of(3 if name == "grid" else 1, join)
        assert abs(found - pairs) <= 1e-3 * pairs * (rival == "sparse_dot_topn"), (rival, found)
        print(f"{name}:   {rival} {seconds:.3f} s, {seconds / ours:.1f}×")


@click.command()
@click.argument("names", nargs=-1, type=click.Choice(list(WORKLOADS)))
@click.option("--quick", is_flag=True, help="Leave out peers that take a minute.")
def main(names: tuple[str, ...], quick: bool) -> None:
    with symtrail.connect() as client:
        for name in names or WORKLOADS:
            counting(client, name)
            joining(client, name, quick)


if __name__ == "__main__":
    main()
