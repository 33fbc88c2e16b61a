"""`sample`: a sheet of unread charts to review, which shows no prediction."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from phenospark.arrays import grouped, lottery, matrix_from_lists, positions, strings, whole
from phenospark.config import Settings
from phenospark.errors import InputError
from phenospark.mentions.records import Records
from phenospark.phenotyping.cohorts.rows import score_bins
from phenospark.phenotyping.cohorts.status import Status
from phenospark.phenotyping.model import Model
from phenospark.phenotyping.scoring.evidence import evidence_of
from phenospark.phenotyping.scoring.verdicts import seen
from phenospark.pipeline.cohorts.ledger import ledger_of, publish_ledger
from phenospark.pipeline.runs.run import Run, new_run
from phenospark.pipeline.runs.stored import Labelled, Stored
from phenospark.report.sheet import sheet
from phenospark.review import sampling
from phenospark.review.ledger import Chart, Ledger, Row, chart_of
from phenospark.spark.kernels import Tables
from phenospark.store.file_systems import file_system
from phenospark.store.files import write_file
from phenospark.store.paths import resolved
from phenospark.tables import schema_of
from phenospark.tables.counts import BINS
from phenospark.tables.reviews import REVIEW

MAX_ROWS = 100_000
NOTES_TO_READ, TELLING_NOTES = 10, 7
HEADER = ["review_id", "patient_id", "phenotype", "notes", "verdict"]
COUNTED = schema_of("phenotype int, bin int, patients bigint")
CHARTS = schema_of("phenotype string, patient_id string")


def sample(
    settings: Settings,
    to: str,
    size: int = 100,
    phenotypes: Sequence[str] = (),
    reviewers: Sequence[str] = (),
    again: bool = False,
) -> list[str]:
    stem, _, suffix = to.rpartition(".")
    if suffix.lower() not in ("xlsx", "csv"):
        raise InputError("--to must end in .xlsx or .csv")
    paths = {name: f"{stem}-{name}.{suffix}" for name in reviewers} or {"": to}
    with new_run("sample", settings) as run:
        for path in paths.values():
            if file_system(place := resolved(path)).exists(place):
                raise InputError(
                    f"{path} exists, and may hold a reviewer's verdicts: choose another name, or remove it"
                )
        rows = sheet_rows(run, Stored.current(run.store, "cohorts"), size, phenotypes, reviewers, again)
    lines = []
    for name, path in paths.items():
        if own := [row for row in rows if row.get("reviewer", "") == name]:
            content = sheet(list(own[0]), [list(row.values()) for row in own], suffix.lower() == "xlsx")
            write_file(path, content, run.store.files.group)
            lines.append(f"{len(own):,} charts in {path}")
    files = " ".join(f"--verdicts {path}" for path in paths.values())
    return [
        *lines,
        f"Fill in verdict with yes, no or unsure, then: phenospark review {files} --store {run.store.name}",
    ]


def sheet_rows(
    run: Run, labelled: Labelled, size: int, phenotypes: Sequence[str], reviewers: Sequence[str], again: bool
) -> list[dict[str, str]]:
    """The rows of every reviewer's sheet, once their key is in the store."""
    model, everything = labelled.model, ledger_of(run)
    ledger, names = everything.about(model.seeds), model.names.take(model.numbers(phenotypes)).to_pylist()
    if size < sampling.MIN_SIZE or size * len(names) > MAX_ROWS:
        raise InputError(f"--size must be at least {sampling.MIN_SIZE}, and a sheet holds at most {MAX_ROWS:,} rows")
    distinct = {name.casefold() for name in reviewers if re.fullmatch(r"\w([\w .'-]*[\w.])?", name)}
    if len(distinct) < len(reviewers):
        raise InputError("--reviewers must be different names, of letters, digits, spaces, dots and dashes")

    waiting = [row for row in ledger.unanswered() if again and row["phenotype"] in names]
    rows: list[Row]
    if again:
        charts = _in_doubt(labelled, ledger, names) - set(map(chart_of, waiting))
        rows = [{"phenotype": name, "patient_id": one, "round": ledger.last_rounds[name] + 1} for name, one in charts]
    else:
        rows = _drawn(run, labelled, ledger, names, size)
    records = labelled.records_of(pc.unique(strings([row["patient_id"] for row in rows + waiting])))
    extents, notes = _from_records(records, model, rows + waiting)
    rows = [row | extents[chart_of(row)] for row in rows if chart_of(row) in extents]
    rows = sampling.with_ids(rows, run.settings.random_seed)
    if not (shown := [row for row in waiting if chart_of(row) in notes] + rows):
        raise InputError("no chart is waiting for another look" if again else "every chart has been drawn or read")
    if rows:
        publish_ledger(run, replace(everything, key=pa.concat_tables([everything.key, REVIEW.from_rows(rows)])))

    cells = [
        dict(zip(HEADER, [*(row[name] for name in HEADER[:3]), notes[chart_of(row)], ""], strict=True)) for row in shown
    ]
    if not reviewers:
        return cells
    sheets = sampling.shared_out(cells, list(reviewers), run.settings.review.overlap)
    return [row | {"reviewer": name} for name, own in sheets.items() for row in own]


def _drawn(run: Run, labelled: Labelled, ledger: Ledger, names: list[str], size: int) -> list[Row]:
    """Two light passes over the scores: one counts the unread, and one draws."""
    model, opt_out, taken = labelled.model.without_edges(), run.opt_out, defaultdict(list)
    for name, patient in ledger.taken():
        taken[name].append(patient)
    columns, read = model.numbers(names), [strings(taken[name]) for name in names]

    def bins_of(rows: pa.Table) -> np.ndarray:
        bins = score_bins(matrix_from_lists(rows["scores"]), model)[:, columns]
        bins[opt_out.covers(rows["patient_id"])] = sampling.READ
        for column, patients in zip(bins.T, read, strict=True):
            column[positions(rows["patient_id"], patients) >= 0] = sampling.READ
        return bins

    def counted(tables: Tables) -> Tables:
        counts = np.zeros((len(names), 2 * BINS + 1), int)
        for rows in filter(len, tables):
            counts += sampling.histograms(bins_of(rows))
        yield pa.table([*counts.nonzero(), counts[counts.nonzero()]], COUNTED.names)

    histograms, found = np.zeros((len(names), 2 * BINS + 1), int), labelled.from_scores(counted, COUNTED)
    np.add.at(histograms, (found["phenotype"].to_numpy(), found["bin"].to_numpy()), found["patients"].to_numpy())
    rounds = {name: ledger.last_rounds[name] + 1 for name in names}
    design = sampling.Design(dict(zip(names, histograms, strict=True)), rounds, size, run.settings.random_seed)

    def drawn(tables: Tables) -> Tables:
        best = sampling.TICKETS.empty_table()
        for rows in filter(len, tables):
            best = design.narrowed(
                pa.concat_tables([best, *design.candidates(whole(rows["patient_id"]), bins_of(rows))])
            )
        yield best

    return design.draw(labelled.from_scores(drawn, sampling.TICKETS))


def _in_doubt(labelled: Labelled, ledger: Ledger, names: list[str]) -> set[Chart]:
    """The charts whose reviewers are tied, and those whose verdict later notes speak against."""
    model = labelled.model.without_edges()

    def questioned(tables: Tables) -> Tables:
        for rows in tables:
            patient, phenotype = Status(rows, model).marks("review_again")
            yield pa.table([model.names.take(phenotype), rows["patient_id"].take(patient)], CHARTS.names)

    tied = ledger.disagreements().filter(pc.field("verdict").is_null())
    rows = [*labelled.from_scores(questioned, CHARTS).to_pylist(), *tied.to_pylist()]
    return {chart_of(row) for row in rows if row["phenotype"] in names} & ledger.entries.keys()


def _from_records(records: Records, model: Model, rows: list[Row]) -> tuple[dict[Chart, Row], dict[Chart, str]]:
    """Per chart with a record: how far that goes, and the notes to read.

    Those with most evidence come first. The latest fill the list up, in no order, so that it betrays no label.
    """
    notes, by_patient = {}, grouped(records.notes.select(["patient_id", "note_id"]), "patient_id")
    latest = {patient: own["note_id"].drop_null().to_pylist()[::-1] for patient, own in by_patient}
    for name, own in grouped(pa.Table.from_pylist(rows, CHARTS), "phenotype"):
        members = records.of_patients(positions(records.patients, own["patient_id"]) >= 0)
        for part in evidence_of(members, model.only([name])):
            for patient, parts in grouped(part, "patient_id"):
                telling = list(dict.fromkeys(pc.list_flatten(parts["note_ids"]).to_pylist()))[:TELLING_NOTES]
                rest = strings(
                    [note for note in latest[patient] if note not in telling][: NOTES_TO_READ - len(telling)]
                )
                shuffled = rest.take(np.argsort(lottery(rest, 0))).to_pylist()
                notes[name, patient] = ", ".join(telling + shuffled) or "(the whole record)"
    return seen(records, model, rows), notes
