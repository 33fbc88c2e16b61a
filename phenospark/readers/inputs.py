"""Running one kernel over the raw rows of any input: files, a catalog table, a JDBC table or a DataFrame."""

import math
import re
import zlib
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import pyarrow as pa
from py4j.protocol import Py4JJavaError
from pyspark.errors import PySparkException
from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql import functions as F

from phenospark.arrays import strings, whole, with_columns
from phenospark.errors import InputError
from phenospark.readers import frames, local_parquet, text_splits
from phenospark.readers.entries import Entry
from phenospark.readers.layout import Layout
from phenospark.readers.listing import (
    IDENTITY,
    MANY_FILES,
    PLACE,
    Contents,
    Listing,
    list_files,
    scan_of,
    under,
)
from phenospark.readers.saved import readable
from phenospark.readers.sources import InputFile, Source, reading, shown_path
from phenospark.readers.table_parts import PART, Parts, in_parts
from phenospark.readers.tabular import columnar_format, folder_columns, read_table, with_file
from phenospark.spark.jvm import HadoopFileSystem, caused_by, file_options
from phenospark.spark.kernels import NARROW_ROWS, Named, Outputs, Tables, map_many, session_options, to_spark, union
from phenospark.spark.session import is_local_mode
from phenospark.store.paths import literal, without_scheme
from phenospark.tables import schema_of

Location = str | DataFrame
NOTHING = Contents("", 0, 0, 0, 0, {})
ROW_BYTES = 4  # the fewest, compressed
PART_MARK = ", part "
LISTED = schema_of("path string, identity bigint, source string")
HEAP_COPIES = 5  # of a file's bytes, on their way to Python


class Origin(NamedTuple):
    source: str | None
    label: str  # the source's name, or else its place among the entries


def read_tables(sources: Iterator[Source], layout: Layout, encoding: str | None = None) -> Tables:
    for source in (page for given in sources for page in readable(given, layout, encoding)):
        with reading(source):
            yield from (with_file(table, source.file.path) for table in read_table(source, layout))


@dataclass(frozen=True)
class Reader:
    """How an input becomes tables. Raw rows have the layout's columns, `file` and `line`."""

    layout: Layout
    kernel: Callable[[Tables], Named]  # from raw rows to rows of the schemas
    schemas: Mapping[str, pa.Schema]  # the largest first; `rejects`, if there, has `file` and `line`
    parse: Callable[[Iterator[Source]], Tables] | None = None  # files to raw rows; by default they are tables
    adapt: Callable[[pa.Table], pa.Table] = lambda table: table  # the last step of `parse`, for rows that Spark read
    private_names: bool = False
    repeating: Sequence[Sequence[str]] = ()  # sets of columns that have few combinations of values

    def describe(self, path: str, size: int) -> InputFile:
        return InputFile(without_scheme(path), size, shown_path(without_scheme(path), self.private_names))

    def on_sources(self, sources: Iterator[Source]) -> Named:
        return self.kernel(self.parse(sources) if self.parse else read_tables(sources, self.layout))


@dataclass(frozen=True)
class Inputs:
    spark: SparkSession
    listing: Listing
    contents: Contents
    frames: list[Location | Parts]
    origins: Sequence[Origin] = ()  # one for each of the listing's scans, and then for each frame

    @classmethod
    def at(cls, spark: SparkSession, locations: Sequence[Location | Entry], only: Column | None = None) -> "Inputs":
        """`only` is a condition on the files' `_metadata`. A file under two paths is the named one's."""
        entries = [one if isinstance(one, Entry) else Entry(None, one) for one in locations]
        given = [(Origin(one.source, one.source or f"source {n}"), one.location) for n, one in enumerate(entries, 1)]
        given.sort(key=lambda pair: (not is_path(pair[1]), pair[0].source is None))
        listing = list_files(spark, [str(place) for _, place in given if is_path(place)])
        tables: list[Location | Parts] = [place for _, place in given if not is_path(place)]
        inputs = cls(spark, listing, NOTHING, tables, [origin for origin, _ in given])
        return inputs.where("true" if only is None else only)

    def where(self, condition: Column | str) -> "Inputs":
        return self.replacing(self.listing.where(condition).scans)

    def replacing(self, scans: Sequence[DataFrame]) -> "Inputs":
        sources = [origin.source for origin in self.origins[: len(scans)]]
        return replace(self, listing=Listing(scans), contents=Listing(scans).contents(sources) if scans else NOTHING)

    def by_source(self) -> dict[str | None, "Inputs"]:
        names = dict.fromkeys(origin.source for origin in self.origins)
        if len(names) < 2:
            return {next(iter(names), None): self}

        def own(name: str | None) -> Inputs:
            tables = [table for table, origin in self._tables if origin.source == name]
            part = replace(self, frames=tables, origins=[origin for origin in self.origins if origin.source == name])
            return part.replacing([scan for scan, origin in self._scans if origin.source == name])

        return {name: own(name) for name in names}

    def in_parts(self, increasing_column: Callable[[str | None], str | None]) -> "Inputs":
        """With each table as its parts, where it has any. The function gives a source's column."""
        tables = [
            (isinstance(table, str) and in_parts(self.spark, table, increasing_column(origin.source))) or table
            for table, origin in self._tables
        ]
        return replace(self, frames=tables)

    def only(self, identities: Collection[int]) -> "Inputs":
        """The files and parts that have these `identities`."""
        tables = [table.only(identities) if isinstance(table, Parts) else table for table in self.frames]
        listed = ", ".join(f"{identity}L" for identity in identities) or "null"
        return replace(self, frames=tables).where(f"{IDENTITY} in ({listed})")

    @property
    def _scans(self) -> list[tuple[DataFrame, Origin]]:
        return list(zip(self.listing.scans, self.origins, strict=False))

    @property
    def _tables(self) -> list[tuple[Location | Parts, Origin]]:
        return list(zip(self.frames, self.origins[len(self.listing.scans) :], strict=True))

    @property
    def fingerprint(self) -> str | None:
        """None where a change cannot be seen without reading."""
        parted = [table for table in self.frames if isinstance(table, Parts)]
        if len(parted) < len(self.frames):
            return None
        sums = [sum(part.identity for part in table.listed) for table in parted]
        return " ".join([self.contents.fingerprint, *map("{}:{}".format, self.frame_names, sums)])

    @property
    def most_rows(self) -> float:
        """A rough bound."""
        return math.inf if self.frames else self.contents.size / ROW_BYTES

    @property
    def frame_names(self) -> list[str]:
        names: list[str] = []
        seen = Counter[str]()
        for table, origin in self._tables:
            name = frames.frame_name(table.location if isinstance(table, Parts) else table)
            seen[name := f"{name} ({origin.source})" if origin.source else name] += 1
            names.append(name if seen[name] == 1 else f"{name} {seen[name]}")
        return names

    def identities(self, run: str) -> DataFrame:
        """A row for each file, part and table without parts, with an `identity` that changes when it may have.

        `path` is as raw rows have it, `place` stays while it is at that path, and `source` is its origin's label.
        """
        columns = "regexp_replace(path, '^file:/+', '/') as path", f"{IDENTITY} as identity", f"{PLACE} as place"
        found = [scan.selectExpr(*columns).withColumn("source", F.lit(origin.label)) for scan, origin in self._scans]
        rows: list[tuple[str, int, str]] = []
        for (table, origin), name in zip(self._tables, self.frame_names, strict=True):
            if isinstance(table, Parts):
                rows += [(part_path(name, part.number), part.identity, origin.label) for part in table.listed]
            else:
                rows.append((name, zlib.crc32(f"{name} {run}".encode()), origin.label))
        if self.frames:
            listed = pa.Table.from_pylist([dict(zip(LISTED.names, row, strict=True)) for row in rows], LISTED)
            found.append(to_spark(self.spark, listed).withColumn("place", F.xxhash64("path")))
        return union(found)

    def read(self, reader: Reader) -> Outputs:
        outputs = Outputs()
        try:
            for part in self._parts(reader):
                outputs.add(part)
        except BaseException:
            outputs.release()
            raise
        return outputs if outputs.frames else map_many(self.spark.range(0), lambda _: [], reader.schemas)

    def _parts(self, reader: Reader) -> Iterator[Outputs]:
        if self.contents.small:
            yield _whole_files(self.listing.small_files(), reader)
        if self.contents.local_parquet:
            ranges = local_parquet.byte_ranges(self.listing, self.contents)
            opened = partial(local_parquet.opened, describe=reader.describe)
            with session_options(self.spark, MANY_FILES):
                yield map_many(ranges, lambda rows: reader.on_sources(opened(rows)), reader.schemas)
        if self.contents.large:
            yield from self._large_files(reader)
        for table, name in zip(self.frames, self.frame_names, strict=True):
            if not isinstance(table, Parts):
                yield self._table(table, name, reader)
            elif table.chosen != []:
                rows = table.rows(frames.open_table(self.spark, table.location, reader.layout).columns)
                layout = replace(reader.layout, columns={**reader.layout.columns, PART: ()})
                yield _rows_from_spark(rows, replace(reader, layout=layout), name, table.location.startswith("table:"))

    def _table(self, location: Location, name: str, reader: Reader) -> Outputs:
        """A table that is nothing but Parquet files is read as those, if each of them has the table's columns."""
        table = frames.open_table(self.spark, location, reader.layout)
        if files := frames.plain_files(table, reader.layout):
            layout = frames.exact_layout(table, reader.layout)

            def parse(sources: Iterator[Source]) -> Tables:
                return (
                    reader.adapt(with_file(rows.drop_columns("file"), name)) for rows in read_tables(sources, layout)
                )

            with suppress(InputError):
                return (
                    Inputs(self.spark, Listing([]), NOTHING, [])
                    .replacing([scan_of(self.spark, files)])
                    .read(replace(reader, parse=parse))
                )
        can_sample = not str(location).startswith("jdbc:")
        return _rows_from_spark(table, reader, name, can_sample)

    def _large_files(self, reader: Reader) -> Iterator[Outputs]:
        """Text is split by lines. Parquet and ORC go to Python whole if they fit, or else through Spark's reader."""
        sizes, most = self.contents.large, _heap_per_task(self.spark) // HEAP_COPIES
        starts = {path: HadoopFileSystem(self.spark, path).read(path, text_splits.START_BYTES) for path in sizes}
        formats = {path: columnar_format(start) for path, start in starts.items()}
        if texts := {path: (sizes[path], starts[path]) for path in sizes if not formats[path]}:
            yield self._text_files(reader, texts)
        if fitting := [literal(path) for path in sizes if formats[path] and sizes[path] <= most]:
            yield _whole_files(self.listing.where(under(fitting)), reader)
        for path in (path for path in sizes if formats[path] and sizes[path] > most):
            frame = self.spark.read.options(**file_options(path)).format(str(formats[path])).load(literal(path))
            frame = frame.withColumns(
                {name: F.lit(value) for name, value in folder_columns(path).items() if name not in frame.columns}
            )
            yield _rows_from_spark(
                frames.open_table(self.spark, frame, reader.layout), reader, without_scheme(path), True
            )

    def _text_files(self, reader: Reader, starts: dict[str, tuple[int, bytes]]) -> Outputs:
        def kernel(lines: Tables) -> Named:
            seen: list[dict] = []
            yield from reader.on_sources(text_splits.opened(lines, starts, reader.describe, seen))
            yield "splits", pa.Table.from_pylist(seen, text_splits.SPLITS)

        short_lines = all(start.count(b"\n") > text_splits.SHORT_LINES for _, start in starts.values())

        def attempt() -> Outputs:
            schemas = {**reader.schemas, "splits": text_splits.SPLITS}
            with session_options(self.spark, NARROW_ROWS if short_lines else {}):
                return map_many(text_splits.lines_of(self.spark, list(starts)), kernel, schemas)

        try:
            outputs = _refusing_damage(attempt)
        except InputError:  # a split may have cut a record; in one piece, the file is read right or refused for good
            with session_options(self.spark, text_splits.UNSPLIT):
                outputs = _refusing_damage(attempt)
        splits = outputs.frames.pop("splits")
        if "rejects" in outputs.frames:
            outputs.frames["rejects"] = text_splits.with_true_lines(outputs["rejects"], splits)
        return outputs


def part_path(table: str, number: int) -> str:
    return f"{table}{PART_MARK}{number % 2**64:016x}"


def is_path(location: Location) -> bool:
    return isinstance(location, str) and not location.startswith(("table:", "jdbc:"))


def _whole_files(listing: Listing, reader: Reader) -> Outputs:
    def opened(files: Tables) -> Iterator[Source]:
        for table in files:
            for path, cell in zip(table["path"].to_pylist(), table["content"], strict=True):
                yield Source(reader.describe(path, cell.as_buffer().size), partial(pa.BufferReader, cell.as_buffer()))

    files = listing.files("path", "content")
    with session_options(files.sparkSession, MANY_FILES):
        return _refusing_damage(lambda: map_many(files, lambda rows: reader.on_sources(opened(rows)), reader.schemas))


def _rows_from_spark(frame: DataFrame, reader: Reader, name: str, can_sample: bool) -> Outputs:
    handed, restored = frames.handed_over(frames.renamed(frame, reader.layout), reader.repeating if can_sample else ())

    def raw_rows(tables: Tables) -> Tables:
        for table in restored(tables):
            table = with_file(table.append_column("line", pa.nulls(len(table), pa.int64())), name)
            if PART in table.column_names:
                parts = whole(table[PART]).dictionary_encode()
                paths = strings([part_path(name, number) for number in parts.dictionary.to_pylist()])
                table = with_columns(
                    table.drop_columns(PART), file=pa.DictionaryArray.from_arrays(parts.indices, paths)
                )
            yield reader.adapt(table)

    with session_options(frame.sparkSession, NARROW_ROWS):
        return map_many(handed, lambda tables: reader.kernel(raw_rows(tables)), reader.schemas)


def _refusing_damage(read: Callable[[], Outputs]) -> Outputs:
    try:
        return read()
    except (Py4JJavaError, PySparkException) as error:
        if caused_by(error, "java.io.FileNotFoundException"):
            raise InputError(
                "an input file cannot be opened; on a cluster, every executor must see a local path"
            ) from None
        if caused_by(error, "java.util.zip.ZipException") or caused_by(error, "java.io.EOFException"):
            raise InputError("a large compressed input file is truncated or damaged") from None
        raise


def _heap_per_task(spark: SparkSession) -> int:
    """In bytes, and at most the 2 GB of a Java array."""
    is_local = is_local_mode(spark)
    heap = str(spark.conf.get(f"spark.{'driver' if is_local else 'executor'}.memory", "1g")).lower()
    cores = spark.sparkContext.defaultParallelism if is_local else int(str(spark.conf.get("spark.executor.cores", "1")))
    number, unit = re.findall(r"(\d+)\s*([kmgt]?)", heap)[0]
    return min(int(number) << 10 * "bkmgt".index(unit or "m"), cores << 31) // cores
