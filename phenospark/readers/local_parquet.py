"""The one shortcut past Spark's readers: executors open local Parquet themselves, which is several times faster."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import TypeVar

import pyarrow as pa
import pyarrow.parquet as pq
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from phenospark.readers.files.sources import InputFile, Source
from phenospark.readers.listing import LOCAL_PARQUET, Contents, Listing
from phenospark.spark.kernels import Tables, tasks_for

RANGE_BYTES = 32 << 20
TASK_BYTES = 256 << 20
TASK_FILES = 16
BATCH_ROWS = 10_000
Output = TypeVar("Output")


def byte_ranges(listing: Listing, contents: Contents) -> DataFrame:
    """Rows of `path`, `length`, `start` and `end`, dealt evenly over the tasks."""
    starts = f"explode(sequence(0L, length - 1, {RANGE_BYTES}L)) as start"
    ranges = (
        listing.where(LOCAL_PARQUET).files("path", "length", starts).withColumn("end", F.col("start") + RANGE_BYTES)
    )
    tasks = tasks_for(ranges.sparkSession, contents.local_parquet_bytes, TASK_BYTES)
    most = contents.local_parquet + contents.local_parquet_bytes // RANGE_BYTES
    return ranges.coalesce(1).repartition(min(tasks, most))


def opened(ranges: Tables, describe: Callable[[str, int], InputFile]) -> Iterator[Source]:
    for path, length, start, end in (row.values() for table in ranges for row in table.to_pylist()):
        file = describe(path, length)
        yield Source(file, partial(pa.OSFile, file.path), byte_range=range(start, end))


@dataclass(frozen=True)
class Scan:
    """A table as the input of a kernel. `files` are given where it is just those local Parquet files."""

    frame: DataFrame
    files: Sequence[str] = ()
    tasks: int = 0

    def select(self, *columns: str) -> "Scan":
        return replace(self, frame=self.frame.select(*columns))

    def in_tasks(self, count: int) -> "Scan":
        return replace(self, frame=self.frame.coalesce(count), tasks=count)

    def feeding(self, kernel: Callable[[Tables], Output]) -> tuple[DataFrame, Callable[[Tables], Output]]:
        """The DataFrame and the kernel to give to `map_tables` or `map_many`."""
        if not self.files:
            return self.frame, kernel
        spark, files, columns = self.frame.sparkSession, self.files, self.frame.columns
        tasks = min(len(files), self.tasks or tasks_for(spark, len(files), TASK_FILES))

        def read(numbers: Tables) -> Tables:
            for path in (path for table in numbers for task in table["id"].to_pylist() for path in files[task::tasks]):
                with pa.OSFile(path) as stream:
                    yield from map(pa.table, pq.ParquetFile(stream).iter_batches(BATCH_ROWS, None, columns, False))

        return spark.range(tasks, numPartitions=tasks), lambda numbers: kernel(read(numbers))
