"""All patients' records as a DataFrame of blocks, and the two ways to compute on them."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import TypeVar

import pyarrow as pa
from pyspark.sql import DataFrame, SparkSession

from phenospark.records.block import Block
from phenospark.records.identity import Lens
from phenospark.records.parcels import Parcel, by_bucket, parcels_in
from phenospark.spark import kernels

T = TypeVar("T")


@dataclass(frozen=True)
class Corpus:
    parcels: DataFrame
    buckets: int
    lens: Lens = field(default_factory=Lens)
    scattered: bool = False  # a bucket's blocks lie in several stored segments

    @property
    def spark(self) -> SparkSession:
        return self.parcels.sparkSession

    def blocks(self) -> DataFrame:
        blocks = kernels.of_kind(self.parcels, "block")
        return kernels.regrouped(blocks, self.buckets) if self.scattered else blocks

    def map(self, kernel: Callable[[Block], Iterable[pa.Table]], ddl: str) -> DataFrame:
        lens = self.lens
        return kernels.map_tables(
            self.blocks(), lambda rows: (t for b in records_in(rows, lens) for t in kernel(b)), ddl
        )

    def fold(self, kernel: Callable[[Iterator[Block]], T]) -> list[T]:
        lens = self.lens
        return kernels.fold(self.blocks(), lambda rows: kernel(records_in(rows, lens)))


def records_in(batches: Iterable[pa.RecordBatch], lens: Lens) -> Iterator[Block]:
    for _, parcels in by_bucket(parcels_in(batches)):
        if len(block := record_of(parcels, lens)):
            yield block


def record_of(parcels: list[Parcel], lens: Lens) -> Block:
    return lens.record([Block.unpack(parcel) for parcel in parcels if parcel.kind == "block"])
