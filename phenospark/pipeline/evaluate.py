"""`evaluate`: score the stored results against gold labels, a filled review sheet or a reference list of pairs."""

import json
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from phenospark.arrays import matrix_from_lists, strings, whole
from phenospark.config import Phenotype, Settings
from phenospark.errors import InputError
from phenospark.evaluation import metrics
from phenospark.evaluation.comparison import Gold, Predictions, compare, gold_patients
from phenospark.mentions.records import Corpus
from phenospark.phenotyping.methods import METHODS
from phenospark.phenotyping.model import Model
from phenospark.phenotyping.scoring.labelling import by_influence
from phenospark.pipeline import summary
from phenospark.pipeline.cohorts.ledger import stored_ledger
from phenospark.pipeline.cohorts.models import label_free_models
from phenospark.pipeline.runs.run import Run, new_run
from phenospark.pipeline.runs.stored import Stored
from phenospark.pipeline.runs.stored_data import stored_data
from phenospark.readers.cells.joins import SAMPLE_IDS, is_thin, likely_cause
from phenospark.readers.files.sources import Source
from phenospark.readers.lists.gold import PAIRS, read_gold, read_pairs
from phenospark.readers.lists.reading import has_layout, open_list
from phenospark.readers.lists.verdicts import GONE, SHEET, read_verdicts, sample_of
from phenospark.review.sheet_rates import sheet_rates
from phenospark.spark.kernels import Tables, to_arrow
from phenospark.tables import Table
from phenospark.tables.associations import ASSOCIATIONS
from phenospark.tables.reviews import COUNTS, CURVES, METRICS

BASELINES = ("any_mention", "seed_or_subtype", "rule_of_two", "phenorm", "map")
SHOWN = ["tp", "fp", "fn", "tn", "precision", "recall", "f1", "accuracy", "auroc", "auprc"]


def evaluate(settings: Settings, gold: str, baselines: Sequence[str] = BASELINES) -> list[str]:
    source = open_list(gold)
    with new_run("evaluate", settings) as run:
        if has_layout(source, SHEET):
            lines = _review(run, source)
        elif has_layout(source, PAIRS):
            lines = _pairs(run, source)
        else:
            lines = _cohorts(run, source, baselines)
    return [*lines, *summary.locations(run.store, run.section(), ["metrics"])]


def compared(corpus: Corpus, models: list[Model], gold: Gold, random_seed: int) -> tuple[pa.Table, pa.Table]:
    """The `metrics` and `curves` tables. The gold bounds what is collected."""
    wanted, patients, methods = gold_patients(gold), strings([]), []
    judged = corpus.of_patients(wanted)
    for model in models:
        rows = to_arrow(by_influence(judged, model).select("patient_id", "scores")).sort_by("patient_id")
        patients, scores = (
            whole(rows["patient_id"]),
            matrix_from_lists(rows["scores"]) if len(rows) else np.zeros((0, 0)),
        )
        cutoffs = dict(zip(model.names.to_pylist(), model.column("cutoff"), strict=True))
        method = METHODS[model.method]
        methods.append(Predictions(model.method, cutoffs, scores, method.probabilities, method.bin_width))
    if is_thin(len(patients), len(wanted)):
        known = [row.patient_id for row in corpus.records.frame.select("patient_id").take(SAMPLE_IDS)]
        cause = likely_cause(wanted.to_pylist(), known)
        raise InputError(f"only {len(patients):,} of the gold's {len(wanted):,} patients are in the mentions. {cause}")
    return compare(patients, methods, gold, random_seed)


def scored_against(source: Source, corpus: Corpus, model: Model, random_seed: int) -> pa.Table:
    """The `metrics` table for the model alone."""
    gold = _unread_gold(source, model)[0]
    return compared(corpus, [model.only(list(gold))], gold, random_seed)[0]


def _unread_gold(source: Source, model: Model) -> tuple[Gold, list[str]]:
    """Without the charts that the model has learned from; and lines on what is left out."""
    gold, others = read_gold(source, model.names.to_pylist())
    read = zip(model.verdicts["phenotype"].to_pylist(), model.verdicts["patient_id"].to_pylist(), strict=True)
    learned = sum(gold.get(name, {}).pop(patient, None) is not None for name, patient in read)
    if not (gold := {name: labels for name, labels in gold.items() if labels}):
        raise source.error("the model has learned from all of its charts: `review` gives cross-validated estimates")
    lines = [f"Left out for every method: {learned:,} reviewed charts, which the model has learned from."] * bool(
        learned
    )
    return gold, lines + [f"Not in the store, so not scored: {len(others):,} of the gold's phenotypes."] * bool(others)


def _cohorts(run: Run, source: Source, baselines: Sequence[str]) -> list[str]:
    stored = _section(run, "cohorts")
    gold, left_out = _unread_gold(source, stored.model)
    model, data = stored.model.only(list(gold)), stored_data(run, stored)
    phenotypes = [
        Phenotype(row["phenotype"], **json.loads(row["definition"]) | {"seeds": model.seeds[row["phenotype"]]})
        for row in model.phenotypes.to_pylist()
    ]
    methods = [method for method in dict.fromkeys(["any_mention", *baselines]) if method != model.method]
    models = [model, *label_free_models(run, data, phenotypes, methods)]
    with run.stage("metrics"):
        measured, curves = compared(data.corpus, models, gold, run.settings.random_seed)
    replaced = _keep_with_earlier(run, "cohort_metrics", {METRICS: measured, CURVES: curves})
    run.publish(
        {"cohort_metrics": run.section(["metrics", "curves"], of=stored.section.tables["scores"].paths)}, ["cohorts"]
    )

    lines = [_shown(measured, SHOWN, with_intervals=["f1", "auroc", "auprc"], means_only=len(gold) > 20)]
    absent = measured.filter((pc.field("metric") == "without_record") & (pc.field("method") == model.method))
    if count := pc.max(absent["value"]).as_py():
        lines.append(
            f"Up to {count:,.0f} gold patients of a phenotype have no mention at all, and count as not in the cohort."
        )
    return lines + left_out + replaced


def _keep_with_earlier(run: Run, section: str, tables: dict[Table, pa.Table]) -> list[str]:
    """The last evaluation's rows for other phenotypes stay. Gives a line on those that do not."""
    earlier, names, replaced = run.earlier(section), pc.unique(tables[METRICS]["phenotype"]), set()
    for table, rows in tables.items():
        before = Stored(run.store, earlier).table(table) if earlier else table.empty()
        before = before.filter(pc.field("phenotype") != metrics.MEAN)
        replaced |= set(before["phenotype"].to_pylist()) & set(names.to_pylist())
        if len(others := before.filter(~pc.field("phenotype").isin(names))):  # the mean would be of only some
            rows = pa.concat_tables([others, rows.filter(pc.field("phenotype") != metrics.MEAN)])
        run.keep(table, rows)
    if not (earlier and replaced):
        return []
    return [
        f"This replaces run {earlier.run}'s evaluation of {', '.join(sorted(replaced)[:10])}. `evaluate` keeps no"
        " labels: `review` keeps verdicts, and pools them."
    ]


def _pairs(run: Run, source: Source) -> list[str]:
    stored, reference = _section(run, "associations"), read_pairs(source)
    listed = strings(["|".join(ends) for pair in reference for ends in (pair, pair[::-1])])

    def kernel(tables: Tables) -> Tables:
        for rows in tables:
            yield rows.filter(pc.is_in(pc.binary_join_element_wise(rows["source"], rows["target"], "|"), listed))

    found = stored.collected(ASSOCIATIONS, kernel, ASSOCIATIONS.schema).to_pydict()
    table = stored.section.tables[ASSOCIATIONS.name]
    pairs = list(zip(found["source"], found["target"], strict=True))
    verdicts = {
        table.facts["method"]: found["verdict"],
        "paper's rule": found["dpi_verdict"],
        "any association": ["direct"] * len(pairs),
    }
    if table.facts["method"] == "paper":
        del verdicts["paper's rule"]
    rows = [
        row
        for method, said in verdicts.items()
        for row in metrics.metric_rows(
            metrics.PAIRS, method, metrics.pair_metrics(dict(zip(pairs, said, strict=True)), reference)
        )
    ]
    run.keep(METRICS, METRICS.from_rows(rows))
    run.publish({"association_metrics": run.section(["metrics"], of=table.paths)}, ["associations"])
    lines = [_shown(run.table(METRICS), ["pairs", "precision", "decided", "right_of_decided", "f1"])]
    if not pairs and (known := stored.first_rows(ASSOCIATIONS, SAMPLE_IDS)["source"].to_pylist()):
        lines.append(f"No listed pair is among the associations. {likely_cause((one for one, _ in reference), known)}")
    return lines


def _review(run: Run, source: Source) -> list[str]:
    """A sheet judges the labels that it was drawn from, which no verdict on it can have taught."""
    draws = stored_ledger(run.store, _section(run, "review").section).draws
    key = {row["review_id"]: row for row in draws if row["label"] is not None}
    rows, left_out = read_verdicts(source, key, [], None, run.settings.input.date_order)
    verdicts = dict[str, bool]()
    for row in (row for row in rows if row["verdict"] is not None):
        if verdicts.setdefault(row["review_id"], row["verdict"]) != row["verdict"]:
            raise source.error("an earlier line gives this chart the opposite verdict", row["line"])
    if len(samples := set(map(sample_of, verdicts))) != 1:
        raise source.error(
            "it mixes rows of several samples: `review` pools them" if samples else "no row has a verdict"
        )
    own = [row for review_id, row in key.items() if sample_of(review_id) in samples]
    measured = sheet_rates(own, verdicts, run.settings.random_seed)
    replaced = _keep_with_earlier(run, "review_metrics", {METRICS: measured})
    run.publish({"review_metrics": run.section(["metrics"])})
    rates = ["sensitivity", "specificity", "ppv", "npv"]
    lines = [_shown(measured, ["charts", *rates], with_intervals=rates)]
    lines += [f"{len(own) - len(verdicts):,} charts have no verdict, and are left out."] * (len(verdicts) < len(own))
    lines += [f"{left_out[GONE]:,} rows are left out: {GONE}."] * bool(left_out[GONE])
    return [
        *lines,
        "These describe the labels when the sheet was drawn, among the patients unread until then. To keep the "
        "verdicts and learn from them, give the sheet to `review --verdicts`.",
        *replaced,
    ]


def _section(run: Run, name: str) -> Stored:
    if section := run.earlier(name):
        return Stored(run.store, section)
    raise InputError(f"{run.store.name} has no {name} to evaluate this file against")


def _shown(measured: pa.Table, names: list[str], with_intervals: Sequence[str] = (), means_only: bool = False) -> str:
    cells: dict[tuple[str, str], dict[str, str]] = {}
    for row in measured.to_pylist():
        whole = row["metric"] in (*COUNTS, "pairs", "charts")
        text = "-" if row["value"] is None else f"{row['value']:.{0 if whole else 3}f}"
        if row["metric"] in with_intervals and row["value_low"] is not None:
            text += f" ({row['value_low']:.2f}-{row['value_high']:.2f})"
        cells.setdefault((row["phenotype"], row["method"]), {})[row["metric"]] = text
    phenotypes = sorted({phenotype for phenotype, _ in cells} - {metrics.MEAN})
    order = ([] if means_only else phenotypes) + [metrics.MEAN] * (len(phenotypes) > 1)
    rows = [
        [*key, *(values.get(name, "") for name in names)]
        for one in order
        for key, values in cells.items()
        if key[0] == one
    ]
    return summary.aligned(["phenotype", "method", *names], rows, most=None)
