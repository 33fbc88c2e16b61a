"""Keeping those who have opted out from every new run, and from whatever is read out of an older one."""

from dataclasses import dataclass, field, replace

import pyarrow as pa
import pyarrow.compute as pc

from phenospark.config import Settings
from phenospark.errors import InputError
from phenospark.pipeline.runs.cache import digest
from phenospark.pipeline.runs.workspace import Workspace, log
from phenospark.readers.lists.opt_out import OptOut, read_opt_out
from phenospark.store.file_systems import file_system
from phenospark.store.manifest import Manifest, Section, StoredTable
from phenospark.store.paths import resolved
from phenospark.store.rewriting import Kind, copy_without, kind_of, patients_in
from phenospark.store.state import recalled, remember
from phenospark.store.store import Store

PUBLISHED_FROM = ("cohort", "changes")  # the tables by which a consumer can have learned of a patient


def remember_opt_out(store: Store, settings: Settings) -> None:
    """Keep where the list is, and not its content, so that later jobs read it as it then stands."""
    path = settings.input.opt_out
    remember(
        store, "opt_out", {"list": resolved(path), "column": settings.input.columns.get("patient_id")} if path else {}
    )


def opt_out_for(store: Store, settings: Settings, needed: bool = False) -> OptOut:
    """The list in the settings, or else the one that the cohorts were last made with.

    It is `needed` for an older run. The current one has met the list, and its readers may have no right to that file.
    """
    if settings.input.opt_out or not (known := recalled(store, "opt_out")):
        return Workspace(settings).opt_out
    try:
        file_system(known["list"]).read(known["list"])
    except OSError as error:
        problem = f"cannot read the store's opt-out list, {known['list']}: {error.strerror}"
        if needed:
            raise InputError(f"{problem}. Give it with --opt-out FILE") from None
        log.warning("%s. Those who have opted out since the last run are still in", problem)
        return OptOut.of([])
    return read_opt_out(known["list"], known["column"])


def list_digest(opt_out: OptOut) -> str:
    return digest(opt_out.keys.to_pylist()) if opt_out.listed else ""


@dataclass
class OptOutRemoval:
    """Copies a run's tables without the listed patients. Each folder is searched once."""

    store: Store
    opt_out: OptOut
    run: str
    # For each folder that has been searched: the folder to use in its place, and how many rows fewer that has.
    copies: dict[str, tuple[str, int]] = field(default_factory=dict)

    def trust(self, manifest: Manifest | None) -> None:
        """A run that was made with the same list need not be searched."""
        if manifest and manifest.opt_out == list_digest(self.opt_out):
            self.copies |= {folder: (folder, 0) for folder in manifest.folders()}

    def leavers(self, manifest: Manifest) -> pa.Array:
        """The listed patients whom a consumer of this run may hold."""
        folders = set()
        if self.opt_out.listed and manifest.opt_out != list_digest(self.opt_out):
            for section in manifest.sections.values():
                for name in section.tables.keys() & PUBLISHED_FROM:
                    folders.update(section.tables[name].paths)
        return pc.unique(patients_in(self.store, sorted(folders), "plain", self.opt_out.covers)["patient_id"])

    def applied(self, sections: dict[str, Section]) -> dict[str, Section]:
        """The sections, with a copy in place of each folder that holds a listed patient."""
        if not self.opt_out.listed:
            return sections
        unsearched: dict[Kind, dict[str, str]] = {}
        for name, table in (pair for section in sections.values() for pair in section.tables.items()):
            new = [folder for folder in table.paths if folder not in self.copies]
            unsearched.setdefault(kind_of(name, table.format), {}).update(dict.fromkeys(new, name))
        for kind, names in unsearched.items():
            self.copies |= {folder: (folder, 0) for folder in names}
            found = patients_in(self.store, list(names), kind, self.opt_out.covers)
            for folder in set(found["folder"].to_pylist()):
                copy, removed = copy_without(self.store, folder, self.run, names[folder], kind, self.opt_out.covers)
                self.copies |= {folder: (copy, removed), copy: (copy, 0)}
        return {
            title: replace(section, tables={name: self._copied(table) for name, table in section.tables.items()})
            for title, section in sections.items()
        }

    def _copied(self, table: StoredTable) -> StoredTable:
        folders, removed = [self.copies[one][0] for one in table.paths], sum(self.copies[one][1] for one in table.paths)
        return table if folders == table.paths else replace(table, paths=folders, rows=table.rows - removed, key="")

    def remove_own_originals(self) -> None:
        """Delete the run's own folders that were copied. Call it once the manifest names the copies."""
        for folder, (copy, _) in self.copies.items():
            if copy != folder and folder.startswith(f"runs/{self.run}/"):
                self.store.files.delete(f"{self.store.root}/{folder}")
