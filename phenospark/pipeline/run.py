"""A run: tables written under a new id, reused where nothing changed, and published all at once or not at all."""

import hashlib
import platform
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import asdict, replace
from functools import cache
from importlib import metadata, resources
from importlib.resources.abc import Traversable
from typing import Any

import pyarrow as pa
from pyspark.sql import DataFrame

from phenospark import __version__
from phenospark.config import Settings
from phenospark.errors import InputError, RunError
from phenospark.pipeline.workspace import Workspace, log
from phenospark.readers.inputs import digest
from phenospark.spark.kernels import few_parcels_per_batch
from phenospark.store.files import is_local
from phenospark.store.manifest import Manifest, Section, StoredTable
from phenospark.store.store import Store, new_run_id, open_store
from phenospark.tables import PARCELS, Table

# An evaluation is of one stored table, and goes when that table is replaced.
EVALUATED = {"cohort_metrics": ("cohorts", "results"), "association_metrics": ("associations", "associations")}


@cache
def code_version() -> str:
    """A digest of the source, since a checkout changes between releases."""

    def contents(folder: Traversable) -> Iterator[bytes]:
        for entry in sorted(folder.iterdir(), key=lambda entry: entry.name):
            yield from contents(entry) if entry.is_dir() else [entry.read_bytes()] if entry.name.endswith(".py") else []

    return hashlib.sha256(b"".join(contents(resources.files("phenospark")))).hexdigest()[:16]


class Run(Workspace):
    def __init__(self, job: str, settings: Settings, store: Store) -> None:
        super().__init__(settings)
        self.job, self.store, self.id = job, store, new_run_id()
        self.head, self.parent = store.head()
        self.tables: dict[str, StoredTable] = {}
        self.finished = False

    def earlier(self, name: str) -> Section | None:
        return self.parent.sections.get(name) if self.parent else None

    def ensure(self, stage: str, names: list[str], key: str | None, build: Callable[[], None]) -> None:
        if not all(name in self.tables for name in names) and not self.reuse(stage, names, key):
            with self.stage(stage):
                build()
            self.sign(names, key)

    def reuse(self, stage: str, names: list[str], key: str | None) -> bool:
        for section in self.parent.sections.values() if self.parent and key else []:
            if all(
                name in section.tables and section.tables[name].key == digest(key, code_version()) for name in names
            ):
                self.adopt(section, names)
                log.info("%-13s reused", stage)
                return True
        return False

    def sign(self, names: list[str], key: str | None) -> None:
        self.tables |= {name: replace(self.tables[name], key=digest(key, code_version())) for name in names if key}

    def adopt(self, section: Section, names: Iterable[str]) -> None:
        self.tables |= {name: section.tables[name] for name in names if name in section.tables}

    def keep(self, name: str, rows: DataFrame | pa.Table) -> None:
        folder = f"runs/{self.id}/{name}"
        if isinstance(rows, DataFrame):
            with few_parcels_per_batch(self.spark, when=name == "vectors"):
                self.tables[name] = self.store.write_frame(folder, rows)
        else:
            self.tables[name] = self.store.write_table(folder, rows)

    def frame(self, name: str, table: Table = PARCELS) -> DataFrame:
        return self.store.frame(self.spark, self.tables[name], table)

    def table(self, name: str) -> pa.Table:
        return self.store.read(self.tables[name])

    def facts(self, name: str) -> dict[str, Any]:
        return self.tables[name].facts

    def section(self, names: Iterable[str] | None = None, **facts: Any) -> Section:
        return Section(
            self.id, {name: table for name, table in self.tables.items() if names is None or name in names}, facts
        )

    def publish(
        self, sections: dict[str, Section], needs: Iterable[str] = (), failed_checks: Iterable[str] = ()
    ) -> Manifest:
        """`needs` are the sections that this run built on: if another run has since replaced one, this one yields."""
        head, parent = self.head, self.parent
        while True:
            manifest = self._manifest(parent, sections, list(failed_checks))
            self.store.write_manifest(manifest)
            self.finished = True  # from here on the pointer may have moved, so nothing may be deleted
            if manifest.failed_checks or self.store.point(head, manifest):
                return manifest
            self.finished = False
            head, parent = self.store.head()
            if parent and any(parent.sections.get(name) != self.earlier(name) for name in needs):
                raise RunError(
                    f"run {parent.run} was published while this one worked, so this one was dropped: run it again"
                )

    def _manifest(self, parent: Manifest | None, own: dict[str, Section], failed_checks: list[str]) -> Manifest:
        sections = {name: part for name, part in (parent.sections if parent else {}).items() if name not in own} | own
        for name, (section, table) in EVALUATED.items():
            if name in sections and sections[name].facts["of"] != sections[section].tables[table].paths:
                del sections[name]
        versions = {"phenospark": __version__, "code": code_version(), "python": platform.python_version()}
        versions |= {name: metadata.version(name) for name in ("numpy", "scipy", "pyarrow")}
        if "spark" in vars(self):
            versions["spark"] = self.spark.version
        parent_id = parent.run if parent else None
        return Manifest(
            self.id, self.job, parent_id, sections, recorded(self.settings), versions, self.timings, failed_checks
        )


def recorded(settings: Settings) -> dict[str, Any]:
    """Without locations and Spark properties, which can hold a patient id or a password."""
    shown = asdict(settings)
    for holder, names in (
        (shown, ["store", "mentions", "knowledge", "spark"]),
        (shown["input"], ["notes", "concept_map", "omop_concepts", "opt_out"]),
        (shown["nightly"], ["omop_cohort"]),
    ):
        holder |= {name: f"digest {digest(holder[name])}" for name in names if holder[name]}
    return shown


@contextmanager
def new_run(job: str, settings: Settings) -> Iterator[Run]:
    """Unless the run gets as far as its manifest, the store is left as it was."""
    store = open_store(settings)
    was_absent = is_local(store.root) and not store.exists()
    run = Run(job, settings, store)
    try:
        yield run
    except (PermissionError, NotADirectoryError) as error:
        raise InputError(f"cannot write to {error.filename}: {error.strerror}") from None
    finally:
        if not run.finished:
            store.discard(run.id, was_absent)
