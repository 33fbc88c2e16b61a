"""How rows that Spark has read reach a kernel: the slowest route, and the one that suits any table."""

import pyarrow as pa
from pyspark.sql import DataFrame

from phenospark.arrays import gathered, strings, whole, with_columns
from phenospark.readers import frames
from phenospark.readers.files.tabular import with_file
from phenospark.readers.reader import Reader
from phenospark.readers.table_parts import PART, part_path
from phenospark.spark.kernels import NARROW_ROWS, Outputs, Tables, map_many, session_options

BATCH_ROWS = 1_000_000


def read_rows(frame: DataFrame, reader: Reader, name: str) -> Outputs:
    """`name` is the rows' `file`."""
    columns = frames.renamed(frame, reader.layout)

    def raw_rows(tables: Tables) -> Tables:
        for table in _in_large_batches(tables):
            table = with_file(table.append_column("line", pa.nulls(len(table), pa.int64())), name)
            yield reader.adapt(_with_parts_as_files(table, name) if PART in table.column_names else table)

    with session_options(frame.sparkSession, NARROW_ROWS):
        return map_many(columns, lambda tables: reader.kernel(raw_rows(tables)), reader.schemas)


def _in_large_batches(tables: Tables) -> Tables:
    """A kernel cleans each distinct value once in a batch, so Spark's batches are too small for it."""
    return (pa.concat_tables(some).combine_chunks() for some in gathered(tables, BATCH_ROWS, len))


def _with_parts_as_files(table: pa.Table, name: str) -> pa.Table:
    parts = whole(table[PART]).dictionary_encode()
    paths = strings([part_path(name, number) for number in parts.dictionary.to_pylist()])
    return with_columns(table.drop_columns(PART), file=pa.DictionaryArray.from_arrays(parts.indices, paths))
