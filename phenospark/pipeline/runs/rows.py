"""Rows on their way out of the store: read on the driver if they are few, or else as a DataFrame."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace

import pyarrow as pa
from pyspark.sql import DataFrame

from phenospark.pipeline.runs.stored import Kernel, Stored
from phenospark.spark.kernels import Tables, to_spark, union
from phenospark.spark.session import get_session
from phenospark.tables import Table

Edit = Callable[[pa.Table], pa.Table]


@dataclass(frozen=True)
class Piece:
    """A stored table, and the kernel that gives the wanted rows from it, if they are not its own."""

    stored: Stored
    source: Table
    kernel: Kernel | None = None
    rows_for_each: int = 1  # about

    def edited(self, edit: Edit) -> "Piece":
        kernel = self.kernel or iter
        return replace(self, kernel=lambda tables: map(edit, kernel(tables)))

    def frame(self, table: Table) -> DataFrame:
        if not (kernel := self.kernel):
            return self.stored.frame(self.source)
        # An older run's files may lack a column.
        return self.stored.mapped(self.source, lambda tables: map(table.build, kernel(tables)), table.schema)


@dataclass(frozen=True)
class Rows:
    table: Table
    pieces: list[Piece]
    in_memory: list[pa.Table] = field(default_factory=list)  # a bounded number of further rows, on the driver

    def edited(self, edit: Edit, table: Table | None = None) -> "Rows":
        """`table` declares the edited rows, where their columns differ."""
        return Rows(table or self.table, [one.edited(edit) for one in self.pieces], list(map(edit, self.in_memory)))

    def plus(self, other: "Rows") -> "Rows":
        return Rows(self.table, self.pieces + other.pieces, self.in_memory + other.in_memory)

    @property
    def is_small(self) -> bool:
        return all(one.stored.is_small(one.source, one.rows_for_each) for one in self.pieces)

    def batches(self) -> Tables:
        """The rows, read on the driver."""
        for one in self.pieces:
            yield from map(self.table.build, (one.kernel or iter)(one.stored.batches(one.source)))
        yield from map(self.table.build, self.in_memory)

    def frame(self) -> DataFrame:
        frames = [one.frame(self.table) for one in self.pieces]
        in_memory = pa.concat_tables([self.table.empty(), *map(self.table.build, self.in_memory)])
        return union(frames + ([to_spark(get_session(), in_memory)] if len(in_memory) or not frames else []))
