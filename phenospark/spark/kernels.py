"""Running Arrow kernels on DataFrames, and moving bounded tables to and from the driver. Spark 3.5 has all of it."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field
from functools import reduce
from typing import TypeVar

import pyarrow as pa
from pyspark.sql import DataFrame, SparkSession, types
from pyspark.sql import functions as F

from phenospark.arrays import whole
from phenospark.errors import InputError
from phenospark.spark.session import FEW_ROWS

Tables = Iterator[pa.Table]
Named = Iterable[tuple[str, pa.Table]]
Item = TypeVar("Item")
Result = TypeVar("Result")
ROWS_PER_BATCH = 100_000
# Under any lower limit Spark 4 measures the whole batch after each row, which costs more than the row itself.
NARROW_ROWS = {"spark.sql.execution.arrow.maxBytesPerBatch": 2**31 - 1}
THROUGH_ARROW = {
    "spark.sql.execution.arrow.pyspark.enabled": "true",
    "spark.sql.execution.arrow.localRelationThreshold": "1m",  # such rows are part of the plan, and slow it down
}
MANY_ROWS = 500_000
ITEMS_PER_TASK = 250
REFUSAL = pa.schema([("message", pa.string())])
SPARK_TYPES = {
    pa.string(): types.StringType(),
    pa.binary(): types.BinaryType(),
    pa.bool_(): types.BooleanType(),
    pa.int32(): types.IntegerType(),
    pa.int64(): types.LongType(),
    pa.float32(): types.FloatType(),
    pa.float64(): types.DoubleType(),
    pa.date32(): types.DateType(),
}


def spark_schema(fields: pa.Schema | pa.StructType) -> types.StructType:
    def spark_type(kind: pa.DataType) -> types.DataType:
        if pa.types.is_list(kind):
            return types.ArrayType(spark_type(kind.value_type), kind.value_field.nullable)
        return spark_schema(kind) if pa.types.is_struct(kind) else SPARK_TYPES[kind]

    return types.StructType([types.StructField(one.name, spark_type(one.type)) for one in fields])


def tasks_for(spark: SparkSession, work: float, per_task: float) -> int:
    """How many tasks to cut work into: by its size, since executors may be yet to come, and in whole rounds."""
    cores = spark.sparkContext.defaultParallelism
    return cores * max(1, round(work / per_task / cores))


def map_tables(frame: DataFrame, kernel: Callable[[Tables], Iterable[pa.Table]], schema: pa.Schema) -> DataFrame:
    """The kernel's rows for each partition. Its tables must have the schema's columns."""

    def batches(inputs: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        for table in kernel(pa.table(batch) for batch in inputs):
            yield from table.select(schema.names).cast(schema).to_batches(ROWS_PER_BATCH)

    return frame.mapInArrow(batches, spark_schema(schema))


@dataclass
class Outputs:
    """Several DataFrames that one pass computed. They stay in Spark's cache until the `with` block ends."""

    frames: dict[str, DataFrame] = field(default_factory=dict)
    cached: list[DataFrame] = field(default_factory=list)

    def __getitem__(self, name: str) -> DataFrame:
        return self.frames[name]

    def add(self, other: "Outputs") -> None:
        self.cached += other.cached
        for name, frame in other.frames.items():
            self.frames[name] = self.frames[name].union(frame) if name in self.frames else frame

    def persist(self, frame: DataFrame) -> DataFrame:
        self.cached.append(frame.persist())
        return frame

    def release(self) -> None:
        for frame in reversed(self.cached):
            frame.unpersist()

    def __enter__(self) -> "Outputs":
        return self

    def __exit__(self, *_: object) -> None:
        self.release()


def map_many(frame: DataFrame, kernel: Callable[[Tables], Named], schemas: Mapping[str, pa.Schema]) -> Outputs:
    """Run, at once, a kernel that gives rows of several tables by name. The first schema is that of the largest.

    An InputError on an executor comes back as a row, and is raised again here.
    """
    structs = pa.schema([(name, pa.struct(schema)) for name, schema in {**schemas, "refusal": REFUSAL}.items()])

    def wide(name: str, table: pa.Table) -> pa.Table:
        """The table as one struct column, beside nulls for the others."""
        own = pa.schema(structs.field(name).type)
        rows = pa.StructArray.from_arrays(map(whole, table.select(own.names).cast(own).columns), fields=list(own))
        return pa.table(
            [rows if one.name == name else pa.nulls(len(rows), one.type) for one in structs], schema=structs
        )

    def guarded(tables: Tables) -> Tables:
        try:
            yield from (wide(name, table) for name, table in kernel(tables) if len(table))
        except InputError as error:
            yield wide("refusal", pa.table({"message": [str(error)]}))

    outputs, (largest, *others) = Outputs(), structs.names
    try:
        everything = outputs.persist(map_tables(frame, guarded, structs))
        rest = outputs.persist(everything.select(others).dropna("all"))
        if refusal := rest.select("refusal.message").dropna().orderBy("message").first():
            raise InputError(refusal.message)
    except BaseException:
        outputs.release()
        raise
    for name in schemas:
        outputs.frames[name] = (everything if name == largest else rest).where(F.isnotnull(name)).select(f"{name}.*")
    return outputs


def parallel_map(spark: SparkSession, function: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
    """For a bounded list, such as the phenotypes."""
    if len(items) < 2:
        return list(map(function, items))
    tasks = min(len(items), tasks_for(spark, len(items), ITEMS_PER_TASK))
    return spark.sparkContext.parallelize(items, tasks).map(function).collect()


def union(frames: Iterable[DataFrame]) -> DataFrame:
    return reduce(lambda left, right: left.unionByName(right), frames)


def summed(frame: DataFrame, *keys: str) -> pa.Table:
    """The other columns summed per key, on the driver."""
    return to_arrow(frame.groupBy(*keys).agg(*(F.sum(name).alias(name) for name in frame.columns if name not in keys)))


def to_arrow(frame: DataFrame) -> pa.Table:
    """Collect a bounded result."""
    if hasattr(frame, "toArrow"):
        return frame.toArrow()

    def serialised(tables: Tables) -> Tables:  # Spark 3.5 has no toArrow
        for table in tables:
            with pa.ipc.new_stream(sink := pa.BufferOutputStream(), table.schema) as writer:
                writer.write_table(table)
            yield pa.table({"stream": [sink.getvalue().to_pybytes()]})

    rows = map_tables(frame, serialised, pa.schema([("stream", pa.binary())])).collect()
    if not rows:
        return to_arrow(frame.sparkSession.createDataFrame([(None,) * len(frame.columns)], _nullable(frame)))[:0]
    return pa.concat_tables(pa.ipc.open_stream(row.stream).read_all() for row in rows)


def _nullable(frame: DataFrame) -> types.StructType:
    return types.StructType([types.StructField(one.name, one.dataType) for one in frame.schema])


def to_spark(spark: SparkSession, table: pa.Table) -> DataFrame:
    with session_options(spark, THROUGH_ARROW):
        rows = table.to_pandas(integer_object_nulls=True) if len(table) else []
        return spark.createDataFrame(rows, spark_schema(table.schema))


def small_frame(spark: SparkSession, **columns: Iterable[str] | pa.Array) -> DataFrame:
    """Columns of text from the driver, ready to be joined to a large DataFrame."""
    arrays = {name: pa.array(given, pa.string()) for name, given in columns.items()}
    return F.broadcast(to_spark(spark, pa.table(arrays)))


def sized_for(spark: SparkSession, rows: float) -> AbstractContextManager[None]:
    """For steps whose tables have at most this many rows."""
    return session_options(spark, FEW_ROWS if rows < MANY_ROWS else {})


@contextmanager
def session_options(spark: SparkSession, options: Mapping[str, object]) -> Iterator[None]:
    """Set properties for a while. The session may be the caller's, so they are put back."""
    before = {key: spark.conf.get(key, None) for key in options}
    for key, value in options.items():
        spark.conf.set(key, str(value))
    try:
        yield
    finally:
        for key, old in before.items():
            spark.conf.unset(key) if old is None else spark.conf.set(key, old)
