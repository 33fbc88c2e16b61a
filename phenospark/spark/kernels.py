"""The few ways in which Arrow kernels run on Spark. All use `mapInArrow`, which Spark 3.5 and 4 share."""

import pickle
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import reduce
from typing import Any, TypeVar

import pyarrow as pa
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql.pandas.types import from_arrow_schema, to_arrow_schema

from phenospark.errors import InputError
from phenospark.records.parcels import Parcel, by_bucket, parcels_in
from phenospark.tables import PARCELS, Table

T = TypeVar("T")
R = TypeVar("R")
Batches = Iterator[pa.RecordBatch]
BUCKETS_PER_TASK = 16
MAX_PARTIALS = 32  # what a fold may send to the driver, however large the cluster


def cores(spark: SparkSession) -> int:
    return spark.sparkContext.defaultParallelism


def map_tables(frame: DataFrame, kernel: Callable[[Batches], Iterable[pa.Table]], ddl: str) -> DataFrame:
    def batches(inputs: Iterable[pa.RecordBatch]) -> Batches:
        for table in kernel(iter(inputs)):
            yield from table.to_batches(max_chunksize=100_000)

    return frame.mapInArrow(batches, ddl)


def map_to_parcels(frame: DataFrame, kernel: Callable[[Batches], Iterable[Parcel]]) -> DataFrame:
    return map_tables(frame, lambda batches: (parcel.row() for parcel in kernel(batches)), PARCELS.ddl)


def union(frames: Iterable[DataFrame]) -> DataFrame:
    return reduce(lambda left, right: left.union(right), frames)


def task_numbers(spark: SparkSession, tasks: int) -> DataFrame:
    return spark.range(0, tasks, 1, tasks)


def numbers_in(batches: Batches) -> list[int]:
    return [number for batch in batches for number in batch["id"].to_pylist()]


def regrouped(parcels: DataFrame, buckets: int) -> DataFrame:
    """Shuffle so that each bucket's parcels are adjacent, with the buckets dealt evenly over the tasks."""
    slots = cores(parcels.sparkSession)
    tasks = min(buckets, slots * -(-buckets // (slots * BUCKETS_PER_TASK)))
    return parcels.repartition(tasks, _dealt(parcels, tasks)).sortWithinPartitions("bucket")


def _dealt(parcels: DataFrame, tasks: int) -> Any:
    """Spark hashes the key again, which would leave some tasks empty. These keys are known to land one in each."""
    keys: dict[int, int] = {}
    key = 0
    while len(keys) < tasks:
        keys.setdefault(_murmur3(key) % tasks, key)
        key += 1
    listed = F.expr(f"array({','.join(str(keys[task]) for task in range(tasks))})")
    return F.element_at(listed, F.pmod(parcels["bucket"], F.lit(tasks)) + 1)


def _murmur3(key: int) -> int:
    """Spark's partitioning hash of an int. Should Spark change it, tasks become uneven and results stay right."""

    def turn(value: int, bits: int) -> int:
        value &= 0xFFFFFFFF
        return value << bits | value >> (32 - bits)

    mixed = (turn(42 ^ (turn(key * 0xCC9E2D51, 15) * 0x1B873593), 13) * 5 + 0xE6546B64) & 0xFFFFFFFF ^ 4
    for shift, factor in ((16, 0x85EBCA6B), (13, 0xC2B2AE35), (16, 1)):
        mixed = (mixed ^ mixed >> shift) * factor & 0xFFFFFFFF
    return mixed - (mixed >> 31 << 32)


def map_buckets(parcels: DataFrame, kernel: Callable[[int, list[Parcel]], Iterable[Parcel]]) -> DataFrame:
    def each(batches: Batches) -> Iterator[Parcel]:
        for bucket, group in by_bucket(parcels_in(batches)):
            yield from kernel(bucket, group)

    return map_to_parcels(parcels, each)


def of_kind(parcels: DataFrame, kind: str) -> DataFrame:
    return parcels.where(parcels["kind"] == kind)


def unpacked(parcels: DataFrame, kind: str, table: Table) -> DataFrame:
    return map_tables(of_kind(parcels, kind), lambda batches: (p.table() for p in parcels_in(batches)), table.ddl)


def gather(frame: DataFrame, kernel: Callable[[Batches], Iterable[T]]) -> list[T]:
    """Bring a kernel's results to the driver. The caller bounds their size."""

    def pickled(batches: Batches) -> Iterator[pa.Table]:
        return (pa.table({"result": [pickle.dumps(result, protocol=5)]}) for result in kernel(batches))

    return [pickle.loads(cell.as_buffer()) for cell in to_arrow(map_tables(frame, pickled, "result binary"))["result"]]


def fold(frame: DataFrame, kernel: Callable[[Batches], T]) -> list[T]:
    """One partial result per core."""
    spark = frame.sparkSession
    with few_parcels_per_batch(spark):
        return gather(frame.coalesce(min(cores(spark), MAX_PARTIALS)), lambda batches: [kernel(batches)])


def parallel_map(spark: SparkSession, function: Callable[[T], R], items: Sequence[T]) -> list[R]:
    tasks = min(len(items), cores(spark))
    if tasks < 2:
        return [function(item) for item in items]

    def share(batches: Batches) -> Iterator[list[tuple[int, R]]]:
        for task in numbers_in(batches):
            yield [(index, function(items[index])) for index in range(task, len(items), tasks)]

    results = dict(result for part in gather(task_numbers(spark, tasks), share) for result in part)
    return [results[index] for index in range(len(items))]


def to_arrow(frame: DataFrame) -> pa.Table:
    """Collect a bounded result."""
    with input_errors():
        # Spark 4's toArrow, which 3.5 has only under this name.
        batches = frame._collect_as_arrow()  # type: ignore[operator]
    return pa.Table.from_batches(batches) if batches else to_arrow_schema(frame.schema).empty_table()


def to_spark(spark: SparkSession, table: pa.Table) -> DataFrame:
    with session_options(spark, {"spark.sql.execution.arrow.pyspark.enabled": "true"}):
        rows = table.to_pandas(integer_object_nulls=True) if len(table) else []
        return spark.createDataFrame(rows, from_arrow_schema(table.schema))


@contextmanager
def session_options(spark: SparkSession, options: dict[str, str]) -> Iterator[None]:
    """The session may be the caller's, so what is set is put back."""
    before = {key: spark.conf.get(key) for key in options}
    for key, value in options.items():
        spark.conf.set(key, value)
    try:
        yield
    finally:
        for key, old in before.items():
            spark.conf.set(key, str(old))


def few_parcels_per_batch(spark: SparkSession, when: bool = True) -> Any:
    """For tasks that see many large rows: Spark 3.5 limits an Arrow batch by its rows alone."""
    limit = {"spark.sql.execution.arrow.maxRecordsPerBatch": "16"} if when and spark.version.startswith("3.") else {}
    return session_options(spark, limit)


@contextmanager
def input_errors() -> Iterator[None]:
    """An InputError raised on an executor reaches the driver as text inside Spark's own exception."""
    try:
        yield
    except Exception as error:
        found = re.findall(r"phenospark\.errors\.InputError: (.*)", str(error))
        if found:
            raise InputError(found[-1]) from None
        raise
