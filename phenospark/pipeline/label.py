"""`label`: fit a model for the seeds, and score every patient."""

import itertools
from collections.abc import Iterator
from dataclasses import asdict
from datetime import date

import pyarrow as pa
import pyarrow.compute as pc

from phenospark.arrays import sum_by
from phenospark.config import Settings
from phenospark.errors import InputError
from phenospark.phenotyping.cohorts import prevalence, results_of, tally_counts, total
from phenospark.phenotyping.model import MODEL_TABLES, Model
from phenospark.pipeline import summary
from phenospark.pipeline.run import Run, new_run
from phenospark.pipeline.stages import Stages, check_phenotypes, key_of
from phenospark.records.census import never_assessed
from phenospark.records.corpus import record_of
from phenospark.records.parcels import Parcel, parcels_in
from phenospark.spark import kernels
from phenospark.store.manifest import Section
from phenospark.tables import COHORT, HISTORY, TALLIES

MODEL_NAMES = [table.name for table in MODEL_TABLES]
HISTORY_RUNS = 400


def label(settings: Settings) -> list[str]:
    check_request(settings)
    with new_run("label", settings) as run:
        stages = Stages(run, settings.mentions, settings.knowledge)
        stages.training()
        key = key_of(stages.concepts_key, stages.model_settings(), [asdict(one) for one in settings.phenotypes])
        run.reuse("vectors", ["vectors"], stages.vectors_key)  # carried along even if this method has no use for them
        if not run.reuse("graphs", MODEL_NAMES, key):
            stages.keep_model(stages.fit(settings.phenotypes))
            run.sign(MODEL_NAMES, key)
        model = stages.kept_model()
        scoring, lens = model.without_edges(), stages.corpus.lens

        def score(bucket: int, parcels: list[Parcel]) -> Iterator[Parcel]:
            return results_of(record_of(parcels, lens), scoring).pack(bucket, scoring)

        def build() -> None:
            run.keep("results", kernels.map_buckets(stages.corpus.blocks(), score))
            keep_cohort(run)

        run.ensure("labels", ["results", "cohort", "tallies"], key, build)
        keep_history(run, run.earlier("cohorts"), model, date.today())
        section = cohort_section(run, stages)
        run.publish({"input": section, "cohorts": section})
    return closing_summary(run, section, model)


def check_request(settings: Settings) -> None:
    check_phenotypes(settings.phenotypes)
    if not settings.knowledge:
        raise InputError("say where the knowledge is: --knowledge PATH")


def keep_cohort(run: Run) -> None:
    """The plain tables that come from the packed results."""
    results = run.frame("results")
    run.keep("cohort", kernels.unpacked(results, "cohort", COHORT))

    def add_up(batches: kernels.Batches) -> pa.Table:
        return sum_by(
            itertools.chain([TALLIES.empty()], (parcel.table() for parcel in parcels_in(batches))), TALLIES.names[:3]
        )

    run.keep("tallies", sum_by(kernels.fold(kernels.of_kind(results, "tallies"), add_up), TALLIES.names[:3]))


def keep_history(run: Run, earlier: Section | None, model: Model, day: date) -> None:
    counts = tally_counts(run.table("tallies"))
    rows = [
        {"run": run.id, "day": day, "phenotype": name, "prevalence": prevalence(counts, name)}
        | {measure: total(counts, name, measure) for measure in ("patients", "cohort")}
        for name in model.names.to_pylist()
    ]
    before = run.store.read(earlier.tables["history"]) if earlier else HISTORY.empty()
    recent = before.filter(pc.is_in(before["run"], pc.unique(before["run"])[1 - HISTORY_RUNS :]))
    run.keep("history", pa.concat_tables([recent, HISTORY.from_rows(rows)]))


def cohort_section(run: Run, stages: Stages, **facts: object) -> Section:
    return run.section(
        None, never_assessed=never_assessed(run.table("profile")), model_settings=stages.model_settings(), **facts
    )


def closing_summary(run: Run, section: Section, model: Model) -> list[str]:
    return [
        *summary.cohort_summary(model, run.table("tallies"), "changes" in section.tables),
        *summary.caveats(run.table("profile"), section),
        *summary.locations(run.store, section, ["cohort", "changes", "graph_nodes", "graph_edges"]),
        f"every patient's score: phenospark export labels --store {run.store.root} --to labels.csv",
    ]
