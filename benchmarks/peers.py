"""Other ways to count trails and to join them, each on one core."""

from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import cache

import duckdb
import numpy as np
from scipy import sparse
from scipy.spatial.distance import cdist
from sparse_dot_topn import sp_matmul_topn

from benchmarks.workloads import SETTINGS, Workload

LENGTH, THRESHOLD = SETTINGS["max_length"], SETTINGS["threshold"]
_BITS = 6
_PADDING = np.zeros(LENGTH - 1, np.int64)
_POWERS = 1 << _BITS * np.arange(LENGTH)


def numbered(workload: Workload) -> Workload:
    """With its rewards numbered from 1, which the peers get for free."""
    symbols = np.unique(workload.rewards, return_inverse=True)[1] + 1
    assert symbols.max() < 1 << _BITS
    return replace(workload, rewards=symbols)


def count_with_counter(episodes: Iterable, n_actions: int) -> Counter:
    """Packs each key and its longest trail into one integer with NumPy, and counts those."""
    counts: Counter = Counter()
    for states, actions, rewards in episodes:
        symbols = np.concatenate([rewards, _PADDING])
        trails = np.correlate(symbols, _POWERS)
        counts.update(((states[:-1] * n_actions + actions) << _BITS * LENGTH | trails).tolist())
    return counts


def count_matrix(workload: Workload) -> sparse.csr_array:
    """N_x(σ) for the keys with enough visits, sorted by total. The joins get this for free."""
    counted = count_with_counter(numbered(workload).episodes(), workload.n_actions)
    packed, counts = np.array(list(counted.keys())), np.array(list(counted.values()))
    keys, longest = np.divmod(packed, 1 << _BITS * LENGTH)
    rows, trails, values = [], [], []
    for length in range(1, LENGTH + 1):
        long_enough = longest >> _BITS * (length - 1) > 0
        rows.append(keys[long_enough])
        trails.append(longest[long_enough] % (1 << _BITS * length))
        values.append(counts[long_enough])
    columns = np.unique(np.concatenate(trails), return_inverse=True)[1]
    matrix = sparse.csr_array((np.concatenate(values), (np.concatenate(rows), columns)))
    matrix = matrix[np.bincount(keys, counts) >= SETTINGS["min_visits"]]
    return matrix[np.argsort(matrix.sum(axis=1), kind="stable")]


def duckdb_table(matrix: sparse.csr_array) -> duckdb.DuckDBPyConnection:
    entries = matrix.tocoo()
    connection = duckdb.connect(config={"threads": 1})
    connection.register("given", {"key": entries.row, "trail": entries.col, "n": entries.data})
    connection.execute("CREATE TABLE counts AS SELECT * FROM given")
    return connection


def join_with_duckdb(connection: duckdb.DuckDBPyConnection) -> int:
    query = """
        WITH totals AS (SELECT key, sum(n)::DOUBLE AS total FROM counts GROUP BY key),
        overlap AS (
            SELECT x.key AS x, y.key AS y, sum(least(x.n, y.n)) AS shared
            FROM counts x JOIN counts y ON x.trail = y.trail AND x.key < y.key GROUP BY ALL)
        SELECT x, y, shared / sqrt(tx.total * ty.total) AS chi
        FROM overlap JOIN totals tx ON tx.key = x JOIN totals ty ON ty.key = y WHERE chi >= ?
    """
    return len(connection.execute(query, [THRESHOLD]).fetchnumpy()["x"])


def _unary(matrix: sparse.csr_array) -> sparse.csr_array:
    """A count of n as n ones, so that a dot product of two rows is their sum of minima."""
    tallest = matrix.max(axis=0).toarray()
    firsts = np.cumsum(tallest) - tallest
    before = np.cumsum(matrix.data) - matrix.data
    columns = np.repeat(firsts[matrix.indices] - before, matrix.data) + np.arange(matrix.sum())
    starts = np.concatenate([[0], np.cumsum(matrix.sum(axis=1))])
    ones = np.ones(len(columns), np.float32)
    return sparse.csr_array((ones, columns.astype(np.int32), starts.astype(np.int32)))


def join_with_sparse_dot_topn(matrix: sparse.csr_array, most_partners: int) -> int:
    """It is told how many results a row can have. Scores are float32, so ties may differ."""
    scaled = sparse.csr_matrix(_unary(matrix))
    scaled.data /= np.repeat(np.sqrt(matrix.sum(axis=1)), np.diff(scaled.indptr))
    rows = scaled.shape[0]
    keep = {"top_n": most_partners + 8, "threshold": THRESHOLD - 1e-6, "density": 0.1}
    found = sp_matmul_topn(scaled, scaled.T.tocsr(), **keep)
    return (found.nnz - rows) // 2


def join_with_scipy(matrix: sparse.csr_array, block: int = 2048) -> int:
    """Blocks of rows against rows of a near enough total, through their rarest ones alone.

    Where that filter would rule out too little, all of the block's pairs are scored.
    """
    totals, ones = matrix.sum(axis=1), _unary(matrix)
    by_rarity = np.argsort(np.argsort(np.bincount(ones.indices), kind="stable")).astype(np.int32)
    ones = sparse.csr_array((ones.data, by_rarity[ones.indices], ones.indptr), ones.shape)
    ones.sort_indices()
    place = np.arange(ones.nnz) - np.repeat(ones.indptr[:-1], totals)

    def prefix(share: float) -> sparse.csr_array:
        rare = ones.copy()
        rare.data[place > np.repeat(totals * (1 - share) + 1e-6, totals)] = 0
        rare.eliminate_zeros()
        return rare

    of_smaller, of_larger, found = prefix(THRESHOLD), prefix(THRESHOLD**2), 0
    meetings = of_smaller @ (of_larger.sum(axis=0) / len(totals))  # with any one row, expected
    overlaps = cache(lambda: _overlaps(matrix))
    for first in range(0, len(totals), block):
        last = min(first + block, len(totals))
        end = np.searchsorted(totals, totals[last - 1] / THRESHOLD**2 + 1e-6)
        if meetings[first:last].mean() > 0.02:
            shared = overlaps()(slice(first, last), slice(first, end))
            near = shared >= 0.999 * THRESHOLD * np.sqrt(totals[first:last, None] * totals[first])
            x, y = np.nonzero(near)
            x, y, shared = x + first, y + first, shared[near]
        else:
            met = (of_smaller[first:last] @ of_larger[first:end].T).tocoo()
            x, y = met.row[met.row < met.col] + first, met.col[met.row < met.col] + first
            shared = matrix[x].minimum(matrix[y]).sum(axis=1)
        found += np.count_nonzero((x < y) & (shared / np.sqrt(totals[x] * totals[y]) >= THRESHOLD))
    return found


def _overlaps(matrix: sparse.csr_array) -> Callable[[slice, slice], np.ndarray]:
    """Sums of minima between two ranges of rows: common trails as dense columns, others as ones."""
    common = np.bincount(matrix.indices) >= matrix.shape[0] / 8
    dense, rare = matrix[:, common].toarray().astype(float), _unary(matrix[:, ~common])
    sums = dense.sum(axis=1)

    def between(some: slice, others: slice) -> np.ndarray:
        shared = cdist(dense[some], dense[others], "cityblock")
        shared -= sums[some, None]
        shared -= sums[others]
        shared *= -0.5
        shared += (rare[some] @ rare[others].T).toarray()
        return shared

    return between
