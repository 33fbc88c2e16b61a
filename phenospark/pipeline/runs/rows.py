"""The rows of any table of a run, as `export`, publishing and Python all give them."""

import zlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from datetime import date
from functools import partial
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
from pyspark.sql import DataFrame

from phenospark.arrays import per_value, with_columns
from phenospark.config import ControlSettings, Phenotype, Study
from phenospark.errors import InputError
from phenospark.mentions.records import batches_of
from phenospark.phenotyping.cohorts import label_rows
from phenospark.phenotyping.evidence import evidence_of
from phenospark.phenotyping.model import Model
from phenospark.phenotyping.phewas import Phenome
from phenospark.phenotyping.status import settled
from phenospark.phenotyping.studies import attrition
from phenospark.pipeline.runs.opt_outs import list_digest
from phenospark.pipeline.runs.stored import Kernel, Stored
from phenospark.readers.lists.opt_out import OptOut
from phenospark.spark.kernels import Tables, to_spark, union
from phenospark.spark.session import get_session
from phenospark.store import log
from phenospark.store.manifest import Manifest, Section
from phenospark.store.store import Store
from phenospark.tables import Table
from phenospark.tables.cohorts import COHORT, LABELS, SCORES, TALLIES
from phenospark.tables.counts import profile_counts
from phenospark.tables.graphs import EVIDENCE
from phenospark.tables.inputs import CONCEPTS, MENTIONS, PROFILE, RECORDS
from phenospark.tables.nights import CHANGES, OMOP_COHORT, PUBLISHED_RUNS
from phenospark.tables.registry import TABLES
from phenospark.tables.studies import PHETK_COUNTS, PHETK_MAP, PHEWAS, STUDY_ATTRITION

# Tables that are computed on the way out, and a stored table that shows that a section can give each.
SHOWN_BY = {
    "labels": "scores",
    "evidence": "scores",
    "mentions": "rejects",
    "records": "rejects",
    "omop_cohort": "cohort",
    "study_attrition": "studies",
    **dict.fromkeys(["phewas", "phetk_counts", "phetk_map"], "studies"),
}
MADE_BY = {
    **dict.fromkeys(["changes", "omop_cohort", "checks", "feed_history", "published_runs"], "nightly"),
    **dict.fromkeys(["metrics", "curves"], "evaluate"),
    **dict.fromkeys(["verdicts", "disagreements", "reviewed"], "review"),
    **dict.fromkeys(["associations", "attrition"], "associate"),
    "review": "sample",
}
PATIENT_COLUMNS = {"omop_cohort": "subject_id", "phewas": "id", "phetk_counts": "person_id"}
PHENOME = (PHEWAS, PHETK_COUNTS, PHETK_MAP)
Edit = Callable[[pa.Table], pa.Table]


@dataclass(frozen=True)
class Piece:
    """A stored table, and the kernel that gives the wanted rows from it, if they are not its own."""

    stored: Stored
    source: Table
    kernel: Kernel | None = None
    rows_for_each: int = 1  # about

    def edited(self, edit: Edit) -> "Piece":
        kernel = self.kernel or iter
        return replace(self, kernel=lambda tables: map(edit, kernel(tables)))

    def frame(self, table: Table) -> DataFrame:
        if not (kernel := self.kernel):
            return self.stored.frame(self.source)
        # An older run's files may lack a column.
        return self.stored.mapped(self.source, lambda tables: map(table.build, kernel(tables)), table.schema)


@dataclass(frozen=True)
class Rows:
    table: Table
    pieces: list[Piece]
    at_hand: list[pa.Table] = field(default_factory=list)  # a bounded number, on the driver

    def edited(self, edit: Edit, table: Table | None = None) -> "Rows":
        """`table` declares the edited rows, where their columns differ."""
        return Rows(table or self.table, [one.edited(edit) for one in self.pieces], list(map(edit, self.at_hand)))

    def plus(self, other: "Rows") -> "Rows":
        return Rows(self.table, self.pieces + other.pieces, self.at_hand + other.at_hand)

    @property
    def is_small(self) -> bool:
        return all(one.stored.is_small(one.source, one.rows_for_each) for one in self.pieces)

    def batches(self) -> Tables:
        """On the driver."""
        for one in self.pieces:
            yield from map(self.table.build, (one.kernel or iter)(one.stored.batches(one.source)))
        yield from map(self.table.build, self.at_hand)

    def frame(self) -> DataFrame:
        frames = [one.frame(self.table) for one in self.pieces]
        at_hand = pa.concat_tables([self.table.empty(), *map(self.table.build, self.at_hand)])
        return union(frames + ([to_spark(get_session(), at_hand)] if len(at_hand) or not frames else []))


def rows_of(
    store: Store, name: str, phenotypes: Sequence[str] = (), opt_out: OptOut | None = None, since: str | None = None
) -> Rows:
    """Of the store's current run. With `since`, `changes` are those of every run after that one."""
    if name not in TABLES:
        raise InputError(f"there is no table {name}; the tables are {', '.join(TABLES)} and graph")
    manifest, table = store.current(), TABLES[name]
    if phenotypes and "phenotype" not in table.names and table not in PHENOME:
        raise InputError(f"{name} has no phenotype column to choose by")
    if since and table is not CHANGES:
        raise InputError("only `changes` can be had since a run")
    if table is PUBLISHED_RUNS and (steps := log.steps_of(manifest)):
        return Rows(
            table, [], [table.from_rows([step | {"as_of": date.fromisoformat(step["as_of"])} for step in steps])]
        )
    stored = holder_of(store, name)
    rows = logged_changes(store, _steps_since(manifest, since)) if since else _recipe(stored, table, list(phenotypes))
    if table is CHANGES and not since:
        rows = rows.plus(Rows(table, [], [_drops(store, step) for step in _latest_steps(manifest)]))
    if phenotypes and table not in (LABELS, EVIDENCE, *PHENOME):
        if stored.has(SCORES) and not since:
            stored.phenotype_numbers([name for name in phenotypes if name not in stored.model.cohort_names])
        rows = rows.edited(partial(_of_phenotypes, list(phenotypes)))
    patient = PATIENT_COLUMNS.get(name, "patient_id")
    if patient in table.names and opt_out and opt_out.listed and manifest.opt_out != list_digest(opt_out):
        pieces = [one.edited(lambda some: some.filter(~opt_out.covers(some[patient]))) for one in rows.pieces]
        rows = replace(rows, pieces=pieces)  # those at hand are the patients to drop
    return rows


def table_names(store: Store) -> list[str]:
    manifest = store.current()
    return [name for name in TABLES if _holders(manifest, name)] + [PUBLISHED_RUNS.name] * bool(log.steps_of(manifest))


def _holders(manifest: Manifest, name: str) -> list[Section]:
    return [
        section
        for title, section in manifest.sections.items()
        if title not in ("nightly", log.LOG) and SHOWN_BY.get(name, name) in section.tables
        if name != OMOP_COHORT.name or "cohort_ids" in section.facts
    ]


def holder_of(store: Store, name: str) -> Stored:
    """The latest section that has the table."""
    if sections := _holders(store.current(), name):
        return Stored(store, sections[-1])
    raise InputError(
        f"the {'' if store.pinned else 'current '}run has no {name} table: `{MADE_BY.get(name, 'label')}` makes it"
    )


def _recipe(stored: Stored, table: Table, phenotypes: list[str]) -> Rows:
    def made_from(source: Table, kernel: Kernel, rows_for_each: int = 1) -> Rows:
        return Rows(table, [Piece(stored, source, kernel, rows_for_each)])

    if table is LABELS:
        model, wanted = stored.model.without_edges(), stored.phenotype_numbers(phenotypes)
        return made_from(
            SCORES, lambda tables: (part for rows in tables for part in label_rows(rows, model, wanted)), len(wanted)
        )
    if table is EVIDENCE:
        model, codebook = stored.model_of(phenotypes).without_edges(), stored.codebook
        return made_from(
            RECORDS, lambda tables: (part for one in batches_of(tables, codebook) for part in evidence_of(one, model))
        )
    if table is MENTIONS:
        concepts, codebook = stored.table(CONCEPTS), stored.codebook
        return made_from(RECORDS, lambda tables: (one.to_mentions(concepts) for one in batches_of(tables, codebook)))
    if table is OMOP_COHORT:
        return _recipe(stored, COHORT, []).edited(partial(_omop_rows, stored.section.facts), table)
    if table is STUDY_ATTRITION:
        return Rows(table, [], [attrition(stored.model, stored.table(TALLIES))])
    if table in PHENOME:
        controls = ControlSettings(**stored.section.facts.get("controls", {}))
        controls = settled(controls, profile_counts(stored.table(PROFILE)))
        phenome = Phenome(stored.model.without_edges(), wanted := stored.phenotype_numbers(phenotypes), controls)
        if table is PHETK_MAP:
            return Rows(table, [], [phenome.map()])
        table, kernel = (phenome.wide_table, phenome.wide_rows) if table is PHEWAS else (table, phenome.counts)
        return made_from(SCORES, kernel, len(wanted))
    return Rows(table, [Piece(stored, table)])


def _of_phenotypes(names: list[str], rows: pa.Table) -> pa.Table:
    """And the rows that are about all of them."""
    return rows.filter(pc.field("phenotype").isin(names) | pc.field("phenotype").is_null())


def cohort_ids(model: Model, defined: Sequence[Phenotype | Study]) -> dict[str, int]:
    """For each of the model's cohorts: the id that the user gave it, or else a hash of its name."""
    given = {one.name: one.cohort_id for one in defined if one.cohort_id is not None}
    ids = {name: given.get(name, zlib.crc32(name.encode()) >> 1) for name in model.cohort_names}
    if len(set(ids.values())) < len(ids):
        raise InputError("two cohorts have the same cohort_id: give each its own in the config")
    return ids


def _omop_rows(facts: dict[str, Any], cohort: pa.Table) -> pa.Table:
    """OMOP needs a start, and no date may be made up."""
    cohort = cohort.filter(cohort["first_qualified"].is_valid())
    if not len(cohort):
        return OMOP_COHORT.empty()
    columns = {
        "cohort_definition_id": per_value(cohort["phenotype"], facts["cohort_ids"].get, pa.int32()),
        "subject_id": cohort["patient_id"],
        "cohort_start_date": cohort["first_qualified"],
        "cohort_end_date": pa.repeat(date.fromisoformat(facts.get("as_of") or facts["day"]), len(cohort)),
    }
    return OMOP_COHORT.build(columns)


def undated_members(stored: Stored) -> Iterator[str]:
    if undated := stored.section.tables[COHORT.name].facts.get("undated"):
        yield f"{undated:,} members qualify only with an undated note, so they have no date and are not in omop_cohort."


def stamped(rows: Rows, step: log.Step) -> Rows:
    """With the step's `run` and `sequence`."""
    table = replace(rows.table, columns=(*rows.table.columns, *PUBLISHED_RUNS.select("run", "sequence")))
    return rows.edited(
        lambda some: with_columns(some, **{name: pa.repeat(step[name], len(some)) for name in ("run", "sequence")}),
        table,
    )


def logged_changes(store: Store, steps: list[log.Step]) -> Rows:
    manifest = store.current()
    section, rows = manifest.sections[log.LOG], stamped(Rows(CHANGES, []), {})
    for step, folder in (entry for entry in log.with_folders(manifest) if entry[0] in steps):
        own = replace(section, tables={CHANGES.name: replace(section.tables[CHANGES.name], paths=[folder or ""])})
        pieces = [Piece(Stored(store, own), CHANGES)] if folder else []
        rows = rows.plus(stamped(Rows(CHANGES, pieces, [_drops(store, step)]), step))
    return rows


def _drops(store: Store, step: log.Step) -> pa.Table:
    patients = log.read_dropped(store).filter(pc.field("run") == step["run"])["patient_id"].unique()
    words = {"change": "drop", "reason": "opted out"}
    return CHANGES.build(
        {"patient_id": patients} | {name: pa.repeat(word, len(patients)) for name, word in words.items()}
    )


def _latest_steps(manifest: Manifest) -> list[log.Step]:
    """Those after the last but one that has `changes` of its own."""
    steps = log.steps_of(manifest)
    own = [-1, -1, *(n for n, step in enumerate(steps) if step["rows"] is not None)]
    return steps[own[-2] + 1 :]


def _steps_since(manifest: Manifest, since: str) -> list[log.Step]:
    """`since` is a run, or its sequence."""
    steps = log.steps_of(manifest)
    for n, step in enumerate(steps):
        if since in (step["run"], str(step["sequence"])):
            return steps[n + 1 :]
    if steps and since in (str(steps[0]["previous"]), steps[0]["previous_run"]):
        return steps
    raise InputError(
        f"the changes since {since} are not kept (nightly.keep_changes_days), or it is not in `published_runs`: load "
        "`cohort` afresh"
    )
