"""Small array operations that the kernels share."""

import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

Values: TypeAlias = pa.Array | pa.ChunkedArray


def whole(column: Values) -> pa.Array:
    if isinstance(column, pa.ChunkedArray):
        return column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()
    return column


def plain(column: Values) -> pa.Array:
    column = whole(column)
    return column.dictionary_decode() if pa.types.is_dictionary(column.type) else column


def strings(values: Iterable[str | None]) -> pa.Array:
    return pa.array(values, pa.string())


def flags(column: Values) -> np.ndarray:
    """A boolean column as NumPy, with null as false."""
    return whole(column).fill_null(False).to_numpy(zero_copy_only=False)


def positions(values: Values, within: Values) -> np.ndarray:
    """Where each value is found, or -1."""
    return whole(pc.index_in(values, value_set=whole(within))).fill_null(-1).to_numpy()


def per_value(column: Values, convert: Callable[[Any], Any], to: pa.DataType) -> pa.Array:
    """Apply a Python function once per distinct value."""
    codes, rows = factorize([column])
    return pa.array([convert(value) for value in column.take(rows).to_pylist()], to).take(codes)


def factorize(columns: Sequence[Values]) -> tuple[np.ndarray, np.ndarray]:
    """A code per row for its combination of values, and a row that shows each code. Put the finest column first."""
    codes, rows = compact(*_codes(columns[0]))
    for column in columns[1:]:
        if column.null_count == len(column):
            continue
        other, size = _codes(column)
        if size > 1 and not np.array_equal(other[rows].take(codes), other):
            codes, rows = compact(codes * size + other, len(rows) * size)
    return codes, rows


def _codes(column: Values) -> tuple[np.ndarray, int]:
    column = whole(column)
    if not pa.types.is_dictionary(column.type):
        column = column.dictionary_encode()
    size = len(column.dictionary)
    if column.null_count:
        return column.indices.cast(pa.int32()).fill_null(size).to_numpy(), size + 1
    return column.indices.to_numpy(), size


def compact(keys: np.ndarray, size: int) -> tuple[np.ndarray, np.ndarray]:
    """Renumber keys below `size` without gaps, and give a row that shows each."""
    if size > 4 * len(keys) + 1024:
        keys, size = _codes(pa.array(keys))
    keys = keys.astype(np.intp, copy=False)
    rows = np.full(size, -1, np.int32)
    rows[keys] = np.arange(len(keys), dtype=np.int32)
    used = rows >= 0
    return (keys, rows) if used.all() else ((np.cumsum(used) - 1).take(keys), rows[used])


def changes(*keys: np.ndarray) -> np.ndarray:
    """True where a run of equal keys starts."""
    starts = np.ones(len(keys[0]), bool)
    starts[1:] = keys[0][1:] != keys[0][:-1]
    for key in keys[1:]:
        starts[1:] |= key[1:] != key[:-1]
    return starts


def ranges(starts: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """The concatenation of range(start, start + length)."""
    return np.repeat(starts - np.cumsum(lengths) + lengths, lengths) + np.arange(lengths.sum())


def mix(values: np.ndarray) -> np.ndarray:
    """SplitMix64's finaliser: well-spread 64-bit hashes of integers."""
    mixed = values.astype(np.uint64) + np.uint64(0x9E3779B97F4A7C15)
    mixed = (mixed ^ (mixed >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    mixed = (mixed ^ (mixed >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return mixed ^ (mixed >> np.uint64(31))


def hashes(ids: Values, salt: int = 0) -> np.ndarray:
    """The same on every machine and in every release: stored buckets depend on it."""
    encoded = plain(ids).dictionary_encode()
    distinct = np.fromiter(map(zlib.crc32, encoded.dictionary.cast(pa.binary()).to_pylist()), np.uint64)
    return mix(distinct ^ np.uint64(salt << 32))[encoded.indices.to_numpy()]


def lottery(ids: Values, salt: int) -> np.ndarray:
    """A fixed number from 0 to 1 per id, for samples that do not depend on order or partitioning."""
    return (mix(hashes(ids, salt)) >> np.uint64(11)) / 2.0**53


def sum_by(tables: Iterable[pa.Table], keys: list[str]) -> pa.Table:
    """Sum the other columns per key, holding only the running total. There must be a table."""
    held: list[pa.Table] = []
    for table in tables:
        held.append(table)
        if sum(map(len, held[1:])) > max(len(held[0]), 500_000):
            held = [_sum_by(held, keys)]
    return _sum_by(held, keys)


def _sum_by(tables: list[pa.Table], keys: list[str]) -> pa.Table:
    joined = pa.concat_tables(tables)
    values = [name for name in joined.column_names if name not in keys]
    summed = joined.group_by(keys, use_threads=False).aggregate([(name, "sum") for name in values])
    summed = summed.combine_chunks()  # its chunks are slices, each of which would be pickled with the whole
    return summed.rename_columns({f"{name}_sum": name for name in values}).select(joined.column_names)


def distinct(table: pa.Table) -> pa.Table:
    return table.group_by(table.column_names, use_threads=False).aggregate([])


def grouped(table: pa.Table, key: str) -> Iterator[tuple[Any, pa.Table]]:
    """The rows of each key, in their order."""
    codes, rows = factorize([table[key]])
    ordered = table.take(np.argsort(codes, kind="stable"))
    counts = np.bincount(codes, minlength=len(rows))
    for value, end, count in zip(table[key].take(rows).to_pylist(), np.cumsum(counts), counts, strict=True):
        yield value, ordered.slice(end - count, count)
