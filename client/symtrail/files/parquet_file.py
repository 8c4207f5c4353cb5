"""Parquet tables."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from symtrail.errors import InvalidInputError, MissingExtraError
from symtrail.files import table
from symtrail.files.source import CHUNK_BYTES, Chunk, Source

try:
    import pyarrow as pa
    import pyarrow.compute as pc
    import pyarrow.parquet as pq
except ImportError:
    raise MissingExtraError("Reading Parquet", "parquet") from None


def open_parquet(path: Path) -> Source:
    def chunks() -> Iterator[Chunk]:
        try:
            with pq.ParquetFile(path, buffer_size=CHUNK_BYTES, pre_buffer=False) as file:
                yield from table.chunks_of(_blocks(file), "row")
        except pa.ArrowException as error:
            raise InvalidInputError(f"it can't be read as Parquet: {error}") from None

    return Source(chunks)


def _blocks(file: Any) -> Iterator[table.Rows]:
    names, first = file.schema_arrow.names, 1
    roles, metadata = table.columns_by_role(names), file.metadata
    if not metadata.num_rows:
        return
    group = next(
        filter(lambda g: g.num_rows, map(metadata.row_group, range(metadata.num_row_groups)))
    )
    values = sum(group.column(at).num_values for at in range(group.num_columns))
    for batch in file.iter_batches(batch_size=CHUNK_BYTES * group.num_rows // (8 * values) + 1):
        rows = {"line": np.arange(first, first + len(batch))}
        for role, positions in roles.items():
            if role == "episode":
                rows[role] = np.array(batch.column(positions[0]).to_pylist(), object)
                continue
            found = np.hstack([_numbers(batch.column(at), names[at]) for at in positions])
            if "observation" not in role and found.shape[1] != 1:
                raise InvalidInputError(f"the {role} column must hold one number in each row")
            rows[role] = found if "observation" in role else found[:, 0]
        first += len(batch)
        yield rows


def _numbers(column: Any, name: str) -> np.ndarray:
    """One row per cell, with NaN for a null. A cell may be a list, nested to any depth."""
    rows = len(column)
    while hasattr(column.type, "value_field"):
        sizes = pc.unique(pc.list_value_length(column))
        if len(sizes) > 1 or sizes.null_count:
            raise InvalidInputError(f"the lists in column {name!r} differ in length")
        column = column.flatten()
    try:
        return column.cast(pa.float64()).to_numpy(zero_copy_only=False).reshape(rows, -1)
    except pa.ArrowException as error:
        raise InvalidInputError(f"column {name!r} doesn't hold numbers: {error}") from None
