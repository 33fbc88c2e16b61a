"""The store: folders of Parquet that never change, a manifest per run, and numbered pointers.

    runs/RUN/TABLE/*.parquet
    runs/RUN/manifest.json
    current/00000007.json        the highest number names the current run

Publishing creates the next pointer, which only one writer can do. So there is no lock for a crash to leave behind.
"""

import json
import os
import re
import uuid
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from functools import cached_property
from typing import TYPE_CHECKING

import pyarrow as pa
import pyarrow.parquet as pq

from phenospark.config import Settings
from phenospark.errors import InputError
from phenospark.store.files import FileSystem, file_system, is_local, literal, normalised, spark_path
from phenospark.store.manifest import FORMAT_VERSION, Manifest, StoredTable, checked
from phenospark.tables import PARCELS, Table

if TYPE_CHECKING:
    from pyspark.sql import DataFrame, SparkSession

RUN_TIME = "%Y%m%dT%H%M%S"
UNPUBLISHED_GRACE = timedelta(days=7)  # so long may a run be under way, or wait to be accepted
# Cells of megabytes: one to a page, in row groups that a reader can hold, without copies kept as statistics.
LARGE_CELLS = {
    "compression": "none",
    "parquet.enable.dictionary": "false",
    "parquet.page.size.row.check.min": "1",
    "parquet.block.size": str(16 << 20),
    "parquet.page.write-checksum.enabled": "false",
    "parquet.column.statistics.enabled#data": "false",
    "parquet.column.statistics.enabled#vector": "false",
}


def new_run_id() -> str:
    return f"{datetime.now(UTC).strftime(RUN_TIME)}-{uuid.uuid4().hex[:6]}"


def open_store(settings: Settings) -> "Store":
    if not settings.store:
        raise InputError("say where the results are kept: --store DIR")
    store = Store(settings.store)
    if not is_local(store.root):
        from phenospark.spark.session import get_session

        get_session(settings.spark)  # with the properties that reach the file system
    elif os.path.isfile(store.root):
        raise InputError(f"--store {store.root} is a file, and must be a folder")
    return store


class Store:
    def __init__(self, root: str) -> None:
        self.root = normalised(root)

    @cached_property
    def files(self) -> FileSystem:
        return file_system(self.root)

    def exists(self) -> bool:
        folder, _, name = self.root.rpartition("/")
        return name in self.files.names(folder or "/")

    def pointers(self) -> list[int]:
        names = self.files.names(f"{self.root}/current")
        return [int(name[:-5]) for name in names if re.fullmatch(r"\d+\.json", name)]

    def pointed_at(self, number: int) -> str:
        return checked(self.files.read(self._pointer(number)))["run"]

    def _pointer(self, number: int) -> str:
        return f"{self.root}/current/{number:08d}.json"

    def head(self) -> tuple[int, Manifest | None]:
        number = max(self.pointers(), default=0)
        return number, self.manifest(self.pointed_at(number)) if number else None

    def current(self) -> Manifest:
        manifest = self.head()[1]
        if not manifest:
            raise InputError(f"{self.root} holds no published run: run `label`, `associate` or `nightly` first")
        return manifest

    def runs(self) -> list[str]:
        return [run for run in self.files.names(f"{self.root}/runs") if re.fullmatch(r"\d{8}T\d{6}-[0-9a-f]{6}", run)]

    def finished(self, run: str) -> bool:
        return "manifest.json" in self.files.names(f"{self.root}/runs/{run}")

    def manifest(self, run: str) -> Manifest:
        try:
            return Manifest.from_json(self.files.read(f"{self.root}/runs/{run}/manifest.json"))
        except OSError:
            raise InputError(f"{self.root} has no finished run {run}: `phenospark runs` lists them") from None

    def write_manifest(self, manifest: Manifest) -> None:
        with self.files.writing(f"{self.root}/runs/{manifest.run}/manifest.json") as stream:
            stream.write(manifest.to_json())

    def point(self, after: int, manifest: Manifest) -> bool:
        """Make a run current, unless another has been published since pointer `after`."""
        if not all(self.files.names(f"{self.root}/{folder}") for folder in manifest.folders()):
            raise InputError(f"run {manifest.run} needs tables that have been removed from the store")
        if max(self.pointers(), default=0) != after:
            return False
        pointer = {"format": FORMAT_VERSION, "run": manifest.run}
        return self.files.put(self._pointer(after + 1), json.dumps(pointer).encode())

    def discard(self, run: str, was_absent: bool) -> None:
        self.files.delete(f"{self.root}/runs/{run}")
        for folder in [f"{self.root}/runs", *([self.root] if was_absent else [])]:
            if not self.files.names(folder):
                self.files.delete(folder)

    def prune(self, keep_runs: int) -> list[str]:
        """Remove all but the latest published runs, recent unpublished ones, and the tables that those need."""
        history = {number: self.pointed_at(number) for number in self.pointers()}
        kept = set(list(dict.fromkeys(reversed(history.values())))[:keep_runs])
        recent = (datetime.now(UTC) - UNPUBLISHED_GRACE).strftime(RUN_TIME)
        kept |= {run for run in self.runs() if run not in history.values() and run > recent}
        needed = {folder for run in kept if self.finished(run) for folder in self.manifest(run).folders()}
        removed = []
        for run in sorted(set(self.runs()) - kept):
            if run > recent and run not in history.values():
                continue  # it began while this was being decided
            if self.finished(run):
                removed.append(run)
                self.files.delete(f"{self.root}/runs/{run}/manifest.json")  # first, so that no manifest dangles
            names = self.files.names(f"{self.root}/runs/{run}")
            unused = [name for name in names if f"runs/{run}/{name}" not in needed]
            for name in [""] if unused == names else unused:
                self.files.delete(f"{self.root}/runs/{run}/{name}")
        return removed

    def write_frame(self, folder: str, frame: "DataFrame") -> StoredTable:
        from pyspark.sql import Observation
        from pyspark.sql import functions as F

        counted = Observation()
        options = LARGE_CELLS if "binary" in dict(frame.dtypes).values() else {}
        writer = frame.observe(counted, F.count(F.lit(1)).alias("rows")).write.options(**options)
        writer.parquet(spark_path(f"{self.root}/{folder}"))
        return StoredTable([folder], counted.get["rows"])

    def write_table(self, folder: str, table: pa.Table) -> StoredTable:
        with self.files.writing(f"{self.root}/{folder}/part-0.parquet") as stream:
            pq.write_table(table, stream)
        return StoredTable([folder], len(table))

    def frame(self, spark: "SparkSession", stored: StoredTable, table: Table = PARCELS) -> "DataFrame":
        return spark.read.schema(table.ddl).parquet(*(literal(f"{self.root}/{path}") for path in stored.paths))

    def parts(self, stored: StoredTable) -> Iterator[pq.ParquetFile]:
        for folder in (f"{self.root}/{path}" for path in stored.paths):
            names = self.files.names(folder)
            if not names:
                raise InputError(f"{folder} is missing from the store")
            for path in (f"{folder}/{name}" for name in names if name.endswith(".parquet") and name[0] != "."):
                yield pq.ParquetFile(path if is_local(path) else pa.BufferReader(self.files.read(path)))

    def batches(self, stored: StoredTable) -> Iterator[pa.Table]:
        """A row group at a time, on the driver."""
        for part in self.parts(stored):
            for group in range(part.num_row_groups):
                yield part.read_row_group(group)

    def read(self, stored: StoredTable) -> pa.Table:
        """Only for tables that do not grow with the patients."""
        return pa.concat_tables(part.read() for part in self.parts(stored))
