"""How a catalog table, a JDBC table or a DataFrame reaches a kernel: as its Parquet files, or else as Spark's rows."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

from pyspark.sql import DataFrame, SparkSession

from phenospark.errors import InputError
from phenospark.readers import frames
from phenospark.readers.file_routes import read_files
from phenospark.readers.files.sources import Source
from phenospark.readers.files.tabular import with_file
from phenospark.readers.listing import Listing, scan_of
from phenospark.readers.reader import Reader, combined, read_tables
from phenospark.readers.row_route import read_rows
from phenospark.readers.table_parts import PART, Parts
from phenospark.spark.kernels import Outputs, Tables


def read_whole_table(spark: SparkSession, location: str | DataFrame, name: str, reader: Reader) -> Outputs:
    table = frames.open_table(spark, location, reader.layout)
    if files := frames.plain_files(table, reader.layout):
        with suppress(InputError):  # a file may lack a column that the table gained later, which Spark fills in
            return _as_files(table, files, name, reader)
    return read_rows(table, reader, name)


def read_parts(spark: SparkSession, parts: Parts, name: str, reader: Reader) -> Outputs:
    table = frames.open_table(spark, parts.location, reader.layout)
    layout = replace(reader.layout, columns={**reader.layout.columns, PART: ()})
    return read_rows(parts.rows(table.columns), replace(reader, layout=layout), name)


def _as_files(table: DataFrame, files: list[str], name: str, reader: Reader) -> Outputs:
    spark, layout = table.sparkSession, frames.exact_layout(table, reader.layout)

    def parse(sources: Iterator[Source]) -> Tables:
        for rows in read_tables(sources, layout):
            yield reader.adapt(with_file(rows.drop_columns("file"), name))

    listing = Listing([scan_of(spark, files)])
    return combined(spark, read_files(spark, listing, listing.contents(), replace(reader, parse=parse)), reader)
