"""Reading a published section back: its model, its records, and the tables that are computed from them."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import date
from functools import cached_property

import numpy as np
import pyarrow as pa

from phenospark.arrays import positions, strings
from phenospark.errors import InputError
from phenospark.phenotyping.model import MODEL_TABLES, Model
from phenospark.records.block import Block
from phenospark.records.identity import UNDATED, Lens
from phenospark.records.parcels import Parcel, bucket_of, by_bucket, parcels_in
from phenospark.store.files import is_local
from phenospark.store.manifest import Section
from phenospark.store.store import Store

MADE_BY = {"cohorts": "`label` or `nightly`", "associations": "`associate`", "review": "`sample`", "input": "`ingest`"}


def arrivals_of(files: pa.Table) -> np.ndarray:
    arrivals = np.full(max(files["number"].to_pylist(), default=-1) + 1, UNDATED)
    arrivals[files["number"].to_numpy()] = files["arrival"].to_numpy()
    return arrivals


@dataclass(frozen=True)
class Stored:
    store: Store
    section: Section

    @classmethod
    def current(cls, store: Store, name: str) -> "Stored":
        if name not in (sections := store.current().sections):
            raise InputError(f"{store.root} has no {name} yet: run {MADE_BY[name]} first")
        return cls(store, sections[name])

    def table(self, name: str) -> pa.Table:
        return self.store.read(self.section.tables[name])

    @cached_property
    def model(self) -> Model:
        return Model(*(self.table(table.name) for table in MODEL_TABLES))

    def phenotype_numbers(self, names: list[str]) -> np.ndarray:
        """All of them, where none is named."""
        numbers = positions(strings(names), self.model.names)
        if (numbers < 0).any():
            raise InputError(
                f"the store has no phenotype {names[numbers.argmin()]}; it has"
                f" {', '.join(self.model.names[:20].to_pylist())}"
            )
        return np.unique(numbers) if names else np.arange(len(self.model.names))

    @cached_property
    def lens(self) -> Lens:
        aliases = dict(zip(*self.table("aliases").to_pydict().values(), strict=True))
        if "files" not in self.section.tables:
            return Lens(aliases)
        return Lens(aliases, date.fromisoformat(self.section.facts["as_of"]), arrivals_of(self.table("files")))

    @property
    def buckets(self) -> int:
        return self.section.tables["records"].facts["buckets"]

    def parcels(self, name: str, kind: str) -> Iterator[Parcel]:
        return (parcel for parcel in parcels_in(self.store.batches(self.section.tables[name])) if parcel.kind == kind)

    def blocks(self, patients: pa.Array | None = None) -> Iterator[Block]:
        """The records, on the driver, a bucket at a time."""
        wanted = range(self.buckets) if patients is None else np.unique(bucket_of(patients, self.buckets)).tolist()
        for parcels in self._buckets(list(wanted)):
            blocks = [Block.unpack(parcel) for parcel in parcels]
            if len(
                record := self.lens.record(blocks if patients is None else [b.of_patients(patients) for b in blocks])
            ):
                yield record

    def _buckets(self, wanted: list[int]) -> Iterator[list[Parcel]]:
        records = self.section.tables["records"]
        if not is_local(self.store.root):
            from phenospark.spark.kernels import of_kind, regrouped
            from phenospark.spark.session import get_session

            frame = of_kind(self.store.frame(get_session(), records), "block")
            rows = regrouped(frame.where(frame["bucket"].isin(wanted)), self.buckets).toLocalIterator()
            yield from (group for _, group in by_bucket(Parcel(r.bucket, r.kind, pa.py_buffer(r.data)) for r in rows))
            return
        places = defaultdict(list)
        for part in self.store.parts(records):
            for group in range(part.num_row_groups):
                for row, cells in enumerate(part.read_row_group(group, ["bucket", "kind"]).to_pylist()):
                    places[cells["bucket"], cells["kind"]].append((part, group, row))
        for found in filter(None, (places[bucket, "block"] for bucket in wanted)):
            yield list(parcels_in(part.read_row_group(group).slice(row, 1) for part, group, row in found))
