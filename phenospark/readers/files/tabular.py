"""A table in any format, read as columns under our names."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.orc

from phenospark.readers.files.columnar import columnar_format, read_objects, read_orc, read_parquet
from phenospark.readers.files.delimited import find_header, read_delimited
from phenospark.readers.files.layout import Layout
from phenospark.readers.files.sources import Source
from phenospark.readers.files.streams import JsonStream


def with_file(table: pa.Table, path: str) -> pa.Table:
    return table.append_column("file", pa.DictionaryArray.from_arrays(np.zeros(len(table), np.int32), [path]))


def read_table(source: Source, layout: Layout) -> Iterator[pa.Table]:
    """Each table also has `line`. Rows that could not be split into fields come as `line` and `problem` alone."""
    if kind := columnar_format(source.head):
        return read_parquet(source, layout) if kind == "parquet" else read_orc(source, layout)
    if source.is_json:
        return read_objects(source, layout, JsonStream(source).objects())
    return read_delimited(source, layout, find_header(source, layout))


def is_table(source: Source, layout: Layout) -> bool:
    return bool(columnar_format(source.head)) or not layout.missing(layout.match(find_header(source, layout).header))
