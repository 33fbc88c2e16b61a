"""The patients in blocks, which stay in Spark's cache, and streaming them all past each of a few tasks.

Such a task has its own share of the concepts or the pairs, a *tile*, and keeps of each block only what that needs.
"""

import itertools
import pickle
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from pyspark.sql import DataFrame
from scipy import sparse

from phenospark.arrays import gathered, to_lists, whole
from phenospark.spark.kernels import Tables, map_tables, session_options
from phenospark.tables import conformed

# As bytes, arrays cross between Python and the JVM much faster than as Spark's arrays. They are never stored.
BLOCKS = pa.schema(dict.fromkeys(["strata", "entered", "starts", "concepts", "onsets"], pa.binary()))
ONE_AT_A_TIME = {"spark.sql.execution.arrow.maxRecordsPerBatch": 1}  # a block is tens of megabytes


@dataclass(frozen=True)
class Block:
    onsets: sparse.csr_array  # units by columns
    strata: np.ndarray  # a key per unit
    entered: np.ndarray  # the day of its first note

    def as_row(self) -> pa.Table:
        """A row of BLOCKS."""
        arrays = self.strata, self.entered, self.onsets.indptr, self.onsets.indices, self.onsets.data
        return pa.table([[_packed(array)] for array in arrays], schema=BLOCKS)

    @classmethod
    def of_row(cls, row: pa.Table, width: int) -> "Block":
        """The row may come without its onsets, for a kernel that has no use for them."""
        arrays = {name: _unpacked(row[name][0].as_buffer()) for name in row.column_names if name in BLOCKS.names}
        data = arrays["onsets"] if "onsets" in arrays else np.ones(len(arrays["concepts"]), bool)
        onsets = sparse.csr_array((data, arrays["concepts"], arrays["starts"]), (len(arrays["strata"]), width))
        return cls(onsets, arrays["strata"], arrays["entered"])

    @classmethod
    def stacked(cls, blocks: Sequence["Block"]) -> "Block":
        return cls(
            sparse.vstack([block.onsets for block in blocks], format="csr"),
            np.concatenate([block.strata for block in blocks]),
            np.concatenate([block.entered for block in blocks]),
        )


def _packed(values: np.ndarray) -> bytes:
    """As offsets from the lowest, in the narrowest type. Two bytes usually do for a concept, and for an onset."""
    lowest, highest = (values.min(), values.max()) if len(values) else np.zeros(2, values.dtype)
    offsets = (values - lowest).astype(np.min_scalar_type(int(highest) - int(lowest)))
    return pickle.dumps((lowest, offsets), protocol=5)


def _unpacked(content: pa.Buffer) -> np.ndarray:
    lowest, offsets = pickle.loads(content)
    return np.add(offsets, lowest, dtype=lowest.dtype, casting="unsafe")


def enlarged(blocks: Iterable[Block], entries: int) -> Iterator[Block]:
    """Stacked until they have about this many entries, since a product costs less on few large matrices."""
    return map(Block.stacked, gathered(blocks, entries + 1, lambda block: block.onsets.nnz))


def as_tiles(rows: DataFrame, kernel: Callable[[Tables], Tables], schema: pa.Schema) -> DataFrame:
    """The kernel's one table for each partition, as the `tile` of one row."""

    def nested(tables: Tables) -> Tables:
        for table in kernel(tables):
            tile = whole(conformed(table, schema).to_struct_array())
            yield pa.table({"tile": to_lists(tile, np.array([0, len(tile)]))})

    return map_tables(rows, nested, pa.schema([("tile", pa.list_(pa.struct(schema)))])).localCheckpoint()


def map_tiles(
    tiles: DataFrame,
    blocks: DataFrame,
    width: int,
    kernel: Callable[[pa.Scalar, Iterator[Block]], Iterable[pa.Table]],
    schema: pa.Schema,
) -> DataFrame:
    """The kernel's rows for each `tile` and all the blocks, computed at once. A partition has at most one tile."""

    def streamed(tables: Tables) -> Tables:
        rows = (table.slice(place, 1) for table in tables for place in range(len(table)))
        if (first := next(rows, None)) is not None:
            yield from kernel(first["tile"][0], (Block.of_row(row, width) for row in itertools.chain([first], rows)))

    with session_options(blocks.sparkSession, ONE_AT_A_TIME):
        each_with_each = blocks.coalesce(1).crossJoin(tiles.hint("shuffle_replicate_nl"))
        return map_tables(each_with_each, streamed, schema).localCheckpoint()
