"""Arrow tables packed into one binary cell.

Spark converts between Arrow and its own rows one value at a time, which costs twenty times the reading of the data.
A parcel crosses that border, the shuffle and Parquet as a single value.
"""

from collections.abc import Iterable, Iterator
from itertools import groupby
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from phenospark.arrays import grouped, hashes
from phenospark.tables import PARCELS

MAX_BUCKETS = 60_000
SHARED = -1  # the bucket of parcels that belong to no group of patients


class Parcel(NamedTuple):
    bucket: int
    kind: str
    data: pa.Buffer

    @classmethod
    def pack(cls, bucket: int, kind: str, *tables: pa.Table, codec: str | None = None) -> "Parcel":
        sink = pa.BufferOutputStream()
        options = pa.ipc.IpcWriteOptions(compression=codec, use_threads=False)
        for table in tables:
            with pa.ipc.new_stream(sink, table.schema, options=options) as writer:
                writer.write_table(table)
        return cls(bucket, kind, sink.getvalue())

    def unpack(self) -> Iterator[pa.Table]:
        source = pa.BufferReader(self.data)
        while source.tell() < self.data.size:
            yield pa.ipc.open_stream(source, options=pa.ipc.IpcReadOptions(use_threads=False)).read_all()

    def table(self) -> pa.Table:
        return next(self.unpack())

    def row(self) -> pa.Table:
        offsets = pa.py_buffer(np.array([0, self.data.size], np.int32))
        data = pa.Array.from_buffers(pa.binary(), 1, [None, offsets, self.data])
        return pa.table([[self.bucket], [self.kind], data], schema=PARCELS.schema)


def bucket_of(ids: pa.Array, buckets: int) -> np.ndarray:
    return (hashes(ids) % np.uint64(buckets)).astype(np.uint16)


def dealt(table: pa.Table, key: str, buckets: int, kind: str) -> Iterator[Parcel]:
    keyed = table.append_column("bucket", pa.array(bucket_of(table[key], buckets)))
    for bucket, rows in grouped(keyed, "bucket") if len(table) else []:
        yield Parcel.pack(bucket, kind, rows.drop_columns("bucket"))


def parcels_in(batches: Iterable[pa.RecordBatch | pa.Table]) -> Iterator[Parcel]:
    for batch in batches:
        for bucket, kind, data in zip(batch["bucket"], batch["kind"], batch["data"], strict=True):
            yield Parcel(bucket.as_py(), kind.as_py(), data.as_buffer())


def by_bucket(parcels: Iterable[Parcel]) -> Iterator[tuple[int, list[Parcel]]]:
    """The parcels of one bucket must be adjacent."""
    for bucket, group in groupby(parcels, lambda parcel: parcel.bucket):
        yield bucket, list(group)


def tables_of(parcels: Iterable[Parcel], kind: str) -> list[pa.Table]:
    return [parcel.table() for parcel in parcels if parcel.kind == kind]
