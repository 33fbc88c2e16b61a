"""Large text files through Spark's own splits, which reach a parser as streams of lines."""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import groupby
from urllib.parse import unquote

import numpy as np
import pyarrow as pa
from pyspark.sql import DataFrame, SparkSession, Window
from pyspark.sql import functions as F

from phenospark.arrays import changes, whole
from phenospark.readers.files.sources import HEAD_BYTES, InputFile, Source, Split
from phenospark.spark.jvm import file_options
from phenospark.spark.kernels import Tables
from phenospark.store.paths import literal
from phenospark.tables import schema_of

START_BYTES = 8 << 10  # of each file, sent to every task so that a later split knows the format and the header
SHORT_LINES = 8  # within those bytes
SPLITS = schema_of("file string, first_line bigint, lines bigint")
UNSPLIT = dict.fromkeys(["spark.sql.files.openCostInBytes", "spark.sql.files.maxPartitionBytes"], 1 << 40)


def lines_of(spark: SparkSession, paths: list[str]) -> DataFrame:
    """Each line's bytes with its line end; its file's `path`, if there are several; and where its split lies."""
    lines = spark.read.options(**file_options(*paths), lineSep="\n").text([literal(path) for path in paths])
    return lines.selectExpr(
        r"concat(cast(value as binary), X'0A') as line",
        "_metadata.file_path as path" if len(paths) > 1 else "null as path",
        "_metadata.file_block_start as start",
        "_metadata.file_block_start + _metadata.file_block_length = _metadata.file_size as is_last",
    )


def opened(
    lines: Tables, starts: dict[str, tuple[int, bytes]], describe: Callable[[str, int], InputFile], seen: list[dict]
) -> Iterator[Source]:
    """A source for each split. `starts` has each file's size and first bytes; `seen` gains a row of SPLITS for each."""
    for (encoded, offset, is_last), runs in groupby(_runs(lines), lambda run: run[0]):
        path = unquote(encoded).replace("file:///", "file:/") if encoded else next(iter(starts))
        size, start = starts[path]
        file = describe(path, size)
        split = Split(_without_last_line_end((piece for _, piece in runs), size), offset, is_last)
        try:
            start = start if offset else split.peek(2 * HEAD_BYTES)
            yield Source(file, partial(pa.PythonFile, split, "r"), start, split)
        finally:
            split.close()
        seen.append({"file": file.path, "first_line": split.first_line, "lines": split.lines})


def _runs(lines: Tables) -> Iterator[tuple[tuple, memoryview]]:
    """The bytes of adjacent lines of one split, which lie end to end in Arrow's buffer."""
    for table in filter(len, lines):
        line, path = whole(table["line"]), whole(table["path"]).cast(pa.string()).fill_null("").dictionary_encode()
        offsets = np.frombuffer(line.buffers()[1], np.int32, len(line) + 1, 4 * line.offset)
        firsts = np.flatnonzero(changes(path.indices.to_numpy(), table["start"].to_numpy()))
        for first, end in zip(firsts, [*firsts[1:], len(line)], strict=True):
            key = tuple(table[name][first].as_py() for name in ("path", "start", "is_last"))
            yield key, memoryview(line.buffers()[2]).cast("B")[offsets[first] : offsets[end]]


def _without_last_line_end(pieces: Iterator[memoryview], size: int) -> Iterator[memoryview]:
    """So that a parser can tell a line that stops short. A file that is known to end its last line keeps the end."""
    held, total = next(pieces), 0
    for piece in pieces:
        yield held
        held, total = piece, total + len(held)
    yield held if total + len(held) == size else held[:-1]


def with_true_lines(rejects: DataFrame, splits: DataFrame) -> DataFrame:
    """A reject's `line` as counted from the top of its file, from the lines that each split held."""
    above = Window.partitionBy("file").orderBy("first_line").rowsBetween(Window.unboundedPreceding, -1)
    shifts = splits.select(
        F.col("file").alias("split_of"),
        "first_line",
        "lines",
        (F.coalesce(F.sum("lines").over(above), F.lit(0)) + 1 - F.col("first_line")).alias("shift"),
    )
    inside = F.expr("file = split_of and line between first_line and first_line + lines - 1")
    shifted = rejects.join(F.broadcast(shifts), inside, "left")
    return shifted.withColumn("line", F.col("line") + F.coalesce("shift", F.lit(0))).select(rejects.columns)
