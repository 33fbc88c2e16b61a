"""Catalog tables, JDBC tables and DataFrames, which Spark reads and hands to Python as raw rows."""

from collections.abc import Callable, Iterator, Sequence
from urllib.parse import unquote

import numpy as np
import pyarrow as pa
from pyspark.errors import AnalysisException
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from phenospark.arrays import flags, whole
from phenospark.errors import InputError
from phenospark.readers.files.layout import WATCHED_ROWS, Layout
from phenospark.spark import jdbc
from phenospark.spark.jvm import is_plain_parquet
from phenospark.spark.kernels import Tables, to_arrow, to_spark
from phenospark.store.paths import literal

BATCH_ROWS = 1_000_000
SAMPLE_ROWS = 1_000_000


def frame_name(location: str | DataFrame) -> str:
    if not isinstance(location, str):
        return "the DataFrame"
    return jdbc.shown_name(location) if location.startswith("jdbc:") else location


def open_table(spark: SparkSession, location: str | DataFrame, layout: Layout) -> DataFrame:
    """Refused unless it fits the layout."""

    def error(problem: str) -> InputError:
        return InputError(f"{frame_name(location)}: {problem}")

    def wanted(header: list[str]) -> list[str]:
        return [header[place] for place in sorted(set(layout.select(header, error).values()))]

    if isinstance(location, DataFrame):
        frame = given = location
    elif location.startswith("jdbc:"):
        frame, given = jdbc.read_jdbc(spark, location, wanted), jdbc.unsplit(spark, location)
    else:
        try:
            frame = given = spark.table(location.removeprefix("table:"))
        except AnalysisException as problem:
            raise InputError(f"cannot read {location}: {str(problem).splitlines()[0]}") from None
    wanted(given.columns)
    wordy = [place for place in layout.watched(given.columns) if "string" in given.dtypes[place][1]]
    if wordy:
        rows = given.select([given[place] for place in wordy]).take(WATCHED_ROWS)
        layout.check({given.columns[place]: [row[n] for row in rows] for n, place in enumerate(wordy)}, error)
    return frame


def renamed(table: DataFrame, layout: Layout) -> DataFrame:
    """The layout's columns, under our names."""
    return table.select([table[place].alias(name) for name, place in layout.match(table.columns).items()])


def plain_files(table: DataFrame, layout: Layout) -> list[str]:
    """The files of a table that is nothing but Parquet, unless it has timestamps, whose zone only Spark knows."""
    if not is_plain_parquet(table) or any("timestamp" in kind for _, kind in renamed(table, layout).dtypes):
        return []
    return [literal(unquote(path)) for path in table.inputFiles()]


def exact_layout(table: DataFrame, layout: Layout) -> Layout:
    """For the table's files, which may hold columns that the table has dropped."""
    theirs = {name: table.columns[place] for name, place in layout.match(table.columns).items()}
    return Layout(dict.fromkeys(theirs, ()), list(theirs), theirs)


def handed_over(frame: DataFrame, repeating: Sequence[Sequence[str]]) -> tuple[DataFrame, Callable[[Tables], Tables]]:
    """What to hand to Python, and the function that makes raw rows of it there.

    Crossing into Python costs for every value. So a set of repeating columns crosses as one number, if the first rows
    showed its values, and only otherwise in full.
    """
    sets = [own for columns in repeating if len(own := [name for name in columns if name in frame.columns]) > 1]
    sample, known = frame.coalesce(1).limit(SAMPLE_ROWS), []
    for number, columns in enumerate(sets):
        key = F.xxhash64(*columns, *map(F.isnull, columns))
        known.append(seen := to_arrow(sample.select(columns).distinct().withColumn("key", key)))
        places = to_spark(
            frame.sparkSession, pa.table({"key": seen["key"], f"place{number}": np.arange(len(seen), dtype=np.int32)})
        )
        in_full = F.when(F.isnull(f"place{number}"), F.array(F.struct(*columns)))
        frame = frame.withColumn("key", key).join(F.broadcast(places), "key", "left")
        frame = frame.withColumn(f"values{number}", in_full).drop("key", *columns)

    def restored(table: pa.Table) -> pa.Table:
        for number, seen in enumerate(known):
            place, others = whole(table[f"place{number}"]), whole(table[f"values{number}"]).flatten()
            indices = place.fill_null(0).to_numpy().copy()
            indices[flags(place.is_null())] = len(seen) + np.arange(len(others))
            table = table.drop_columns([f"place{number}", f"values{number}"])
            for name, values in zip(sets[number], others.flatten(), strict=True):
                dictionary = pa.concat_arrays([whole(seen[name]).cast(values.type), values])
                table = table.append_column(name, pa.DictionaryArray.from_arrays(indices, dictionary, safe=False))
        return table

    return frame, lambda tables: map(restored, _batched(tables))


def _batched(tables: Tables) -> Iterator[pa.Table]:
    held: list[pa.Table] = []
    for table in tables:
        held.append(table)
        if sum(map(len, held)) >= BATCH_ROWS:
            yield pa.concat_tables(held).combine_chunks()
            held = []
    if held:
        yield pa.concat_tables(held).combine_chunks()
