"""Tonight's `scores`, `cohort`, `changes` and `tallies`, from the last night's and the notes that changed."""

from collections.abc import Callable
from datetime import date

import pyarrow as pa
import pyarrow.compute as pc
from pyspark.sql import DataFrame, Observation
from pyspark.sql import functions as F

from phenospark.arrays import positions, sum_by, whole, with_columns
from phenospark.mentions.codes import Codebook
from phenospark.mentions.versions import Settler, by_patient, counts_by
from phenospark.phenotyping import nights
from phenospark.phenotyping.cohorts import cohort_rows, tallies_of
from phenospark.phenotyping.feeds import PREFIX, Meter
from phenospark.phenotyping.model import Model
from phenospark.phenotyping.nights import RESCORED, Rescorer, Results
from phenospark.pipeline.runs.run import Run
from phenospark.pipeline.runs.stages import alias_map, kept_codes
from phenospark.pipeline.runs.stored import Stored
from phenospark.readers.local_parquet import Scan
from phenospark.spark.kernels import Tables, map_many, map_tables, sized_for, small_frame, summed, to_arrow, union
from phenospark.tables.cohorts import COHORT, SCORES, TALLIES
from phenospark.tables.inputs import ALIASES, CONCEPTS, NOTE_VERSIONS, REJECTS
from phenospark.tables.nights import CHANGES, FILES

MAX_AFFECTED = 1_000_000  # with more, everyone is rescored
OF_ONE_RUN = ["change", "rescored"]  # the tallies that a night does not build on


def rescore(run: Run, model: Model, last: Stored | None, reread: bool, reasons: dict[str, str]) -> pa.Table:
    """`reread` says that every file was read again. Gives the `Meter`'s tallies."""
    model, mentions = model.without_edges(), run.facts(REJECTS)["all_rows"]
    affected = _affected(run, last) if last and not reread and not reasons else None
    if last and affected is not None:
        if not len(affected):
            run.adopt(last.section, [SCORES, COHORT])
            run.keep(CHANGES, CHANGES.empty())
            run.keep(TALLIES, _lasting(last))
            return TALLIES.empty()
        mentions *= min(1, len(affected) / max(1, last.section.tables[SCORES.name].rows))
    notes = _flagged(run, _notes_of(run.scan(NOTE_VERSIONS), affected), last, reread)
    with map_many(by_patient(notes, mentions), _rescorer(run, model), RESCORED) as found:
        before, after = results_of(last) if last else None, Results(model, found["scores"], found["cohort"])
        scores, cohort, tallies, carried = [after.scores], [after.cohort], [found["tallies"]], TALLIES.empty()
        if last and before and affected is not None:
            patients, tables = small_frame(run.spark, patient_id=affected), (before.scores, before.cohort)
            scores.append(before.scores.join(patients, "patient_id", "left_anti"))
            cohort.append(before.cohort.join(patients, "patient_id", "left_anti"))
            before = Results(model, *(rows.join(patients, "patient_id", "left_semi") for rows in tables))
            tallies.append(_taken_back(last, affected, model))
            carried = _lasting(last)
        run.keep(SCORES, union(scores))
        keep_cohort(run, union(cohort))
        usual = "first run" if not last else "record changed" if reread else "new notes"
        with sized_for(run.spark, mentions if affected is None else len(affected)):
            run.keep(CHANGES, nights.changes(before, after, reasons, usual, found["revised"]))
            counts = pa.concat_tables([tallies_with_moves(run, tallies), carried])
    is_measured = pc.starts_with(counts["measure"], PREFIX)
    sums = sum_by(counts.filter(pc.invert(is_measured)), TALLIES.names[:3])
    run.keep(TALLIES, sums.filter(pc.abs(pc.field("count")) > 1e-6))
    return counts.filter(is_measured)


def results_of(stored: Stored) -> Results:
    return Results(stored.model, stored.frame(SCORES), stored.frame(COHORT))


def keep_cohort(run: Run, rows: DataFrame) -> None:
    """With the number of `undated` members as a fact."""
    counted = Observation()
    run.keep(COHORT, rows.observe(counted, F.expr("count_if(first_qualified is null)").alias("undated")))
    run.facts(COHORT).update(counted.get)


def tallies_with_moves(run: Run, tallies: list[DataFrame]) -> pa.Table:
    """Added up, with the counts of the run's `changes`."""
    moves = run.frame(CHANGES).selectExpr("phenotype", "'change' as measure", "change as value", "1.0D as count")
    return TALLIES.build(summed(union([*tallies, moves]), *TALLIES.names[:3]))


def _lasting(last: Stored) -> pa.Table:
    return last.table(TALLIES).filter(~pc.field("measure").isin(OF_ONE_RUN))


def _affected(run: Run, last: Stored) -> pa.Array | None:
    """The patients who have gained or lost a note, unless they are too many."""
    moved = _flagged(run, run.frame(NOTE_VERSIONS), last, reread=False).where("now != before")
    patients = whole(to_arrow(moved.select("patient_id").distinct().limit(MAX_AFFECTED))["patient_id"])
    return patients if len(patients) < MAX_AFFECTED else None


def _flagged(run: Run, notes: DataFrame, last: Stored | None, reread: bool) -> DataFrame:
    """The notes that count `now`, or did `before`, with the other columns that `Meter` takes."""
    as_of = run.settings.nightly.as_of
    assert as_of
    then = date.fromisoformat(last.section.facts["as_of"]) if last else as_of
    notes = notes.join(run.frame(FILES).select("file", "arrival", "source", "is_new"), "file", "left")
    columns = {"now": counts_by("arrival", as_of), "before": F.lit(False)}
    columns["fresh"] = F.col("is_new") | (F.col("note_date") > then)
    if last and not reread:
        notes = notes.join(last.frame(FILES).selectExpr("file", "arrival as earlier", "source as was"), "file", "left")
        columns |= {"before": counts_by("earlier", then), "source": F.coalesce("source", "was")}
    return notes.withColumns(columns).where("now or before").drop("is_new", "earlier", "was")


def _notes_of(notes: Scan, patients: pa.Array | None) -> DataFrame:
    if patients is None:
        return notes.frame
    if not notes.files:
        return _joined(notes.frame, patients)
    return map_tables(*notes.feeding(_among(patients)), NOTE_VERSIONS.schema)


def _joined(rows: DataFrame, patients: pa.Array) -> DataFrame:
    return rows.join(small_frame(rows.sparkSession, patient_id=patients), "patient_id", "left_semi")


def _among(patients: pa.Array) -> Callable[[Tables], Tables]:
    return lambda tables: (rows.filter(positions(rows["patient_id"], patients) >= 0) for rows in tables)


def _taken_back(last: Stored, patients: pa.Array, model: Model) -> DataFrame:
    """What these patients added to the last night's tallies, with the sign changed."""

    def kernel(tables: Tables) -> Tables:
        for rows in filter(len, _among(patients)(tables)):
            tallies = tallies_of(rows, cohort_rows(rows, model), model)
            yield with_columns(tallies, count=pc.negate(tallies["count"]))

    scan = last.scan(SCORES)
    return map_tables(*(scan if scan.files else Scan(_joined(scan.frame, patients))).feeding(kernel), TALLIES.schema)


def _rescorer(run: Run, model: Model) -> Rescorer:
    codes = kept_codes(run)
    codebook = Codebook.of(codes, alias_map(run.table(ALIASES)))
    return Rescorer(model, Settler.of(codes), codebook, Meter.of(codes, codebook, run.table(CONCEPTS)))
