"""How rows that Spark has read reach a kernel: the slowest route, and the one that suits any table."""

import pyarrow as pa
from pyspark.sql import DataFrame

from phenospark.arrays import strings, whole, with_columns
from phenospark.readers import frames
from phenospark.readers.files.tabular import with_file
from phenospark.readers.reader import Reader
from phenospark.readers.table_parts import PART, part_path
from phenospark.spark.kernels import NARROW_ROWS, Outputs, Tables, map_many, session_options


def read_rows(frame: DataFrame, reader: Reader, name: str, can_sample: bool) -> Outputs:
    """`name` is the rows' `file`. `can_sample` says that reading the first rows twice is cheap."""
    handed, restored = frames.handed_over(frames.renamed(frame, reader.layout), reader.repeating if can_sample else ())

    def raw_rows(tables: Tables) -> Tables:
        for table in restored(tables):
            table = with_file(table.append_column("line", pa.nulls(len(table), pa.int64())), name)
            yield reader.adapt(_with_parts_as_files(table, name) if PART in table.column_names else table)

    with session_options(frame.sparkSession, NARROW_ROWS):
        return map_many(handed, lambda tables: reader.kernel(raw_rows(tables)), reader.schemas)


def _with_parts_as_files(table: pa.Table, name: str) -> pa.Table:
    parts = whole(table[PART]).dictionary_encode()
    paths = strings([part_path(name, number) for number in parts.dictionary.to_pylist()])
    return with_columns(table.drop_columns(PART), file=pa.DictionaryArray.from_arrays(parts.indices, paths))
