"""Tables whose columns have names of their own: Parquet, ORC and JSON objects."""

import itertools
import re
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.orc
import pyarrow.parquet as pq

from phenospark.arrays import strings
from phenospark.readers.cells.values import as_text
from phenospark.readers.files.folders import folder_columns, from_folders, with_constants
from phenospark.readers.files.layout import WATCHED_ROWS, Layout
from phenospark.readers.files.sources import Source

BATCH_ROWS = 1 << 20


def columnar_format(start: bytes) -> str | None:
    return "parquet" if start.startswith(b"PAR1") else "orc" if re.match(rb"ORC[^\w ]", start) else None


def _watched(layout: Layout, header: list[str]) -> list[str]:
    return [header[place] for place in layout.watched(header)]


def _stored_columns(source: Source, layout: Layout, header: list[str]) -> dict[str, str]:
    folders = {name: value for name, value in folder_columns(source.file.path).items() if name not in header}
    places = layout.select(header + list(folders), source.error)
    layout.check(
        {name: [folders[name]] for name in _watched(layout, header + list(folders)) if name in folders}, source.error
    )
    return {name: header[place] for name, place in places.items() if place < len(header)}


def _named(source: Source, layout: Layout, batch: pa.RecordBatch, columns: dict[str, str], done: int) -> pa.Table:
    table = {name: batch[theirs] for name, theirs in columns.items()}
    table["line"] = np.arange(done + 1, done + 1 + len(batch))
    return with_constants(pa.table(table), from_folders(source, layout, list(columns.values())))


def _texts(batch: pa.RecordBatch) -> dict[str, list[Any]]:
    """The columns that can hold words."""
    return {
        field.name: batch[field.name].to_pylist() for field in batch.schema if not pa.types.is_primitive(field.type)
    }


def read_parquet(source: Source, layout: Layout) -> Iterator[pa.Table]:
    with source.raw() as stream:
        first = pq.ParquetFile(stream)
        schema, metadata = first.schema_arrow, first.metadata
        columns = _stored_columns(source, layout, schema.names)
        if source.is_first and (watched := _watched(layout, schema.names)):
            for batch in itertools.islice(first.iter_batches(WATCHED_ROWS, columns=watched, use_threads=False), 1):
                layout.check(_texts(batch), source.error)
        texts = [name for name in columns.values() if schema.field(name).type in (pa.string(), pa.large_string())]
        file = pq.ParquetFile(stream, metadata=metadata, read_dictionary=texts, coerce_int96_timestamp_unit="ms")
        starts = np.cumsum([0] + [metadata.row_group(group).num_rows for group in range(metadata.num_row_groups)])
        for group in range(metadata.num_row_groups):
            if source.byte_range and metadata.row_group(group).column(0).data_page_offset not in source.byte_range:
                continue
            done = starts[group]
            for batch in file.iter_batches(BATCH_ROWS, [group], list(set(columns.values())), use_threads=False):
                yield _named(source, layout, batch, columns, done)
                done += len(batch)


def read_orc(source: Source, layout: Layout) -> Iterator[pa.Table]:
    with source.raw() as stream:
        file, done = pyarrow.orc.ORCFile(stream), 0
        columns = _stored_columns(source, layout, file.schema.names)
        if file.nstripes and (watched := _watched(layout, file.schema.names)):
            layout.check(_texts(file.read_stripe(0, watched)[:WATCHED_ROWS]), source.error)
        for stripe in range(file.nstripes):
            batch = file.read_stripe(stripe, list(set(columns.values())))
            yield _named(source, layout, batch, columns, done)
            done += len(batch)


def read_objects(source: Source, layout: Layout, objects: Iterator[dict[str, Any]]) -> Iterator[pa.Table]:
    """Values become text, so that a column may hold 7 in one row and "007" in the next."""
    done, seen = source.first_line - 1, dict[str, None]()
    while rows := list(itertools.islice(objects, 50_000)):
        seen |= dict.fromkeys(key for row in rows for key in row)
        columns = _stored_columns(source, layout, list(seen))
        sample = {key: [row.get(key) for row in rows[:WATCHED_ROWS]] for key in _watched(layout, list(seen))}
        layout.check(sample, source.error)
        batch = pa.record_batch({key: strings([as_text(row.get(key)) for row in rows]) for key in columns.values()})
        yield _named(source, layout, batch, columns, done)
        done += len(rows)
