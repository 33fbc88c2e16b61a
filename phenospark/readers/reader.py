"""What a job wants of an input: which columns, how its files are parsed, and the kernel that takes the rows."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass

import pyarrow as pa
from pyspark.sql import SparkSession

from phenospark.readers.files.layout import Layout
from phenospark.readers.files.saved import readable
from phenospark.readers.files.sources import InputFile, Source, reading, shown_path
from phenospark.readers.files.tabular import read_table, with_file
from phenospark.spark.kernels import Named, Outputs, Tables, map_many
from phenospark.store.paths import without_scheme


@dataclass(frozen=True)
class Reader:
    """How an input becomes tables. Raw rows have the layout's columns, `file` and `line`."""

    layout: Layout
    kernel: Callable[[Tables], Named]  # from raw rows to rows of the schemas
    schemas: Mapping[str, pa.Schema]  # the largest first; `rejects`, if there, has `file` and `line`
    parse: Callable[[Iterator[Source]], Tables] | None = None  # files to raw rows; by default they are tables
    adapt: Callable[[pa.Table], pa.Table] = lambda table: table  # the last step of `parse`, for rows that Spark read
    private_names: bool = False

    def describe(self, path: str, size: int) -> InputFile:
        return InputFile(without_scheme(path), size, shown_path(without_scheme(path), self.private_names))

    def on_sources(self, sources: Iterator[Source]) -> Named:
        return self.kernel(self.parse(sources) if self.parse else read_tables(sources, self.layout))


def read_tables(sources: Iterator[Source], layout: Layout, encoding: str | None = None) -> Tables:
    """The raw rows of files that are plain tables."""
    for source in sources:
        for sheet in readable(source, layout, encoding):
            with reading(sheet):
                yield from (with_file(table, sheet.file.path) for table in read_table(sheet, layout))


def combined(spark: SparkSession, routes: Iterator[Outputs], reader: Reader) -> Outputs:
    """The outputs of several routes as one. If one fails, the others leave Spark's cache."""
    outputs = Outputs()
    try:
        for route in routes:
            outputs.add(route)
    except BaseException:
        outputs.release()
        raise
    return outputs if outputs.frames else map_many(spark.range(0), lambda _: [], reader.schemas)
