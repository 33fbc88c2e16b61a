"""How a catalog table, a JDBC table or a DataFrame reaches a kernel: as its Parquet files, or else as Spark's rows."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from urllib.parse import unquote

import pyarrow as pa
from pyspark.sql import DataFrame, SparkSession

from phenospark.errors import InputError
from phenospark.readers import frames
from phenospark.readers.file_routes import read_files
from phenospark.readers.files.sources import Source
from phenospark.readers.files.tabular import with_file
from phenospark.readers.listing import Listing, scan_of
from phenospark.readers.reader import Reader, combined, read_tables
from phenospark.readers.row_route import read_rows
from phenospark.readers.table_parts import PART, Parts, part_path
from phenospark.spark.kernels import Outputs, Tables
from phenospark.store.paths import literal, without_scheme


def read_whole_table(spark: SparkSession, location: str | DataFrame, name: str, reader: Reader) -> Outputs:
    table = frames.open_table(spark, location, reader.layout)
    if files := frames.plain_files(table, reader.layout):
        with suppress(InputError):
            return _as_files(table, files, lambda _: name, reader)
    return read_rows(table, reader, name)


def read_parts(spark: SparkSession, parts: Parts, name: str, reader: Reader) -> Outputs:
    table = frames.open_table(spark, parts.location, reader.layout)
    if parts.are_files and parts.listed and frames.plain_files(table, reader.layout):
        paths = {unquote(part.value): part_path(name, part.number) for part in parts.chosen or parts.listed}
        names = {without_scheme(path): own for path, own in paths.items()}
        with suppress(InputError):
            return _as_files(table, list(map(literal, paths)), names.__getitem__, reader)
    layout = replace(reader.layout, columns={**reader.layout.columns, PART: ()})
    return read_rows(parts.rows(table.columns), replace(reader, layout=layout), name)


def _as_files(table: DataFrame, files: list[str], name_of: Callable[[str], str], reader: Reader) -> Outputs:
    """`name_of` gives the rows' `file` from the true path.

    A file that lacks a column which the table gained later is refused here. Spark's reader then fills that column in.
    """
    spark, layout = table.sparkSession, frames.exact_layout(table, reader.layout)

    def adapt(rows: pa.Table) -> pa.Table:
        name = name_of(rows["file"][0].as_py())
        return reader.adapt(with_file(rows.drop_columns("file"), name))

    def parse(sources: Iterator[Source]) -> Tables:
        return map(adapt, filter(len, read_tables(sources, layout)))

    listing = Listing([scan_of(spark, files)])
    of_files = replace(reader, layout=layout, parse=parse, adapt=adapt)
    return combined(spark, read_files(spark, listing, listing.contents(), of_files), reader)
