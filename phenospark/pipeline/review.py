"""`review`: record verdicts, refit the phenotypes that they are about, and publish."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from datetime import date

import pyarrow.compute as pc

from phenospark.arrays import strings
from phenospark.config import Settings
from phenospark.config.phenotypes import BALANCED, Aim
from phenospark.errors import InputError
from phenospark.phenotyping.model import Model
from phenospark.phenotyping.scoring.verdicts import seen
from phenospark.pipeline import summary
from phenospark.pipeline.cohorts.ledger import check_aims, ledger_of, outdated, publish_ledger, updated
from phenospark.pipeline.cohorts.relabel import relabel
from phenospark.pipeline.review_summary import review_summary
from phenospark.pipeline.runs.run import Run, new_run
from phenospark.pipeline.runs.stored import Labelled, Stored
from phenospark.readers.cells.joins import SAMPLE_IDS, is_thin, likely_cause
from phenospark.readers.files.sources import Source
from phenospark.readers.lists.reading import open_list
from phenospark.readers.lists.verdicts import read_verdicts
from phenospark.review.ledger import Ledger, Row, chart_of
from phenospark.tables.cohorts import TALLIES


def review(
    settings: Settings,
    verdicts: Sequence[str] = (),
    reviewer: str | None = None,
    phenotypes: Sequence[str] = (),
    aim: Aim | None = None,
) -> list[str]:
    """The ledger is published by a run of its own, so that a refit that fails loses no verdict."""
    with new_run("review", settings) as run:
        lines = record(
            run, Stored.current(run.store, "cohorts"), list(map(open_list, verdicts)), reviewer, phenotypes, aim
        )
    return lines + refit(settings)


def refit(settings: Settings) -> list[str]:
    with new_run("review", settings) as run:
        stored = Stored.current(run.store, "cohorts")
        before = stored.table(TALLIES)
        if reasons := outdated(run, stored.model):
            sections = relabel(run, stored, updated(run, stored.corpus, stored.model), reasons)
            stored = Stored(run.store, run.publish(sections, list(sections)).sections["cohorts"])
        ledger = ledger_of(run).about(stored.model.seeds)
    lines = review_summary(stored.model, ledger, before, stored.table(TALLIES), settings.review.width)
    if not reasons:
        return ["The published cohorts have already taken in the ledger, and stay as they are.", *lines]
    return lines + summary.locations(run.store, stored.section, ["cohort", "changes"])


def record(
    run: Run,
    labelled: Labelled,
    sources: list[Source],
    reviewer: str | None,
    phenotypes: Sequence[str],
    aim: Aim | None,
) -> list[str]:
    """Add the files and the aim to the ledger: all of them, or none."""
    model, lines = labelled.model, []
    ledger = before = ledger_of(run)
    names = model.names.take(model.numbers(phenotypes)).to_pylist()
    if aim:
        ledger = replace(ledger, aims=_aimed(run, model, ledger, names, aim))
    for source in sources:
        current = ledger.about(model.seeds)
        key = {row["review_id"]: row for row in current.draws}
        rows, left_out = read_verdicts(source, key, names, reviewer, run.settings.input.date_order)
        if (opted_out := run.opt_out.covers(strings([row["patient_id"] for row in rows]))).any():
            left_out["the patient has opted out"] = int(opted_out.sum())
            rows = [row for row, out in zip(rows, opted_out, strict=True) if not out]
        rows = _with_records(labelled, source, rows, key, left_out)
        entries = current.new_entries(rows, date.today())
        ledger = ledger.with_entries(entries)
        lines.append(f"{source.file.shown}: {_outcome(ledger, rows, entries, left_out)}")
    if len(ledger.verdicts) > len(before.verdicts) or ledger.aims != before.aims:
        publish_ledger(run, ledger)
    return lines


def _aimed(run: Run, model: Model, ledger: Ledger, names: list[str], aim: Aim) -> dict[str, Aim]:
    if not 0 < aim.value < 1:
        raise InputError(f"{aim.kind} must be above 0 and under 1, such as 0.9")
    check_aims(model.method, [aim])
    in_config = dict(zip(model.names.to_pylist(), model.column("aim_from") == "config", strict=True))
    in_config |= {one.name: bool(one.aim) for one in run.settings.phenotypes}
    if name := next(filter(in_config.get, names), None):
        raise InputError(
            f"the config gives {name} a cutoff or target, which the next run would restore: change it there"
        )
    return {name: one for name, one in (ledger.aims | dict.fromkeys(names, aim)).items() if one != BALANCED}


def _with_records(
    labelled: Labelled, source: Source, rows: list[Row], key: dict[str, Row], left_out: Counter[str]
) -> list[Row]:
    """Each row with how far its record goes, unless the key knows. An id without one may be erased, so is not kept."""
    drawn = {chart_of(row) for row in key.values() if row["mentions"] is not None}
    others = [row for row in rows if chart_of(row) not in drawn or (row["read_on"] and "review_id" not in row)]
    if not others:
        return rows
    wanted = pc.unique(strings([row["patient_id"] for row in others]))
    records = labelled.records_of(wanted)
    if len(others) == len(rows) and is_thin(len(records.patients), len(wanted)):
        known = [row.patient_id for row in labelled.corpus.records.frame.select("patient_id").take(SAMPLE_IDS)]
        cause = likely_cause(wanted.to_pylist(), known)
        raise source.error(f"only {len(records.patients):,} of its {len(wanted):,} patients are in the store. {cause}")
    found = {chart: Row() for chart in drawn} | seen(records, labelled.model, others)
    left_out["the patient has no record"] = sum(chart_of(row) not in found for row in rows)
    return [row | found[chart_of(row)] for row in rows if chart_of(row) in found]


def _outcome(ledger: Ledger, rows: list[Row], entries: list[Row], left_out: Counter[str]) -> str:
    parts = [f"{len(entries):,} recorded"]
    if corrections := sum(entry["corrects"] for entry in entries):
        parts[0] += f", {corrections:,} of them correcting the same reviewer's earlier verdict"
    if known := len(rows) - len(entries):
        parts.append(f"{known:,} in the ledger already")
    if known and (undone := ledger.corrected(rows)):
        parts[-1] += f", {undone:,} of them since corrected (to go back, give those again with a review_date)"
    return "; ".join(parts + [f"{count:,} left out ({reason})" for reason, count in (+left_out).items()])
