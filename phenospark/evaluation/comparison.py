"""Several models side by side against gold labels."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from phenospark.arrays import positions, strings
from phenospark.errors import InputError
from phenospark.evaluation import metrics
from phenospark.phenotyping.model import Model
from phenospark.phenotyping.scoring import probabilities, scorers
from phenospark.records.block import Block
from phenospark.records.corpus import Corpus
from phenospark.tables import CURVES, METRICS

Gold = dict[str, dict[str, bool]]
MAX_ABSENT_SHARE = 0.5


def gold_scores(corpus: Corpus, models: list[Model], gold: Gold) -> tuple[pa.Array, list[np.ndarray]]:
    """The gold's patients who have a record, and each model's scores for them. The gold bounds what is collected."""
    wanted = strings(sorted({patient for labels in gold.values() for patient in labels}))
    models = [model.without_edges() for model in models]

    def kernel(blocks: Iterator[Block]) -> list[tuple[pa.Array, list[np.ndarray]]]:
        chosen = filter(len, (block.of_patients(wanted) for block in blocks))
        return [
            (b.patients, [np.vstack([one.scores for one in scorers(b, model)]) for model in models]) for b in chosen
        ]

    parts = [part for partial in corpus.fold(kernel) for part in partial]
    found = pa.concat_arrays([strings([]), *(patients for patients, _ in parts)])
    if len(found) < (1 - MAX_ABSENT_SHARE) * len(wanted):
        raise InputError(
            f"only {len(found):,} of the gold's {len(wanted):,} patients are in the mentions. Ids are text, so check "
            "for lost leading zeros"
        )
    return found, [np.vstack(scores) for scores in zip(*(scores for _, scores in parts), strict=True)]


def compare(corpus: Corpus, models: list[Model], gold: Gold, random_seed: int) -> tuple[pa.Table, pa.Table]:
    """The `metrics` and `curves` tables. A gold patient without a record is in no cohort, and ranks last."""
    patients, all_scores = gold_scores(corpus, models, gold)
    rows, curves = [], []
    for model, matrix in zip(models, all_scores, strict=True):
        measured = []
        for column, name in enumerate(model.names.to_pylist()):
            row, truth = positions(strings(gold[name]), patients), np.array(list(gold[name].values()))
            scores = np.where(row >= 0, matrix[row, column], -np.inf).astype(float)
            groups = metrics.score_groups(scores, scores > model.column("cutoff")[column], truth)
            values = metrics.with_draws(*groups, np.random.default_rng([random_seed, column]))
            drawn = {"precision_recall": metrics.precision_recall(*groups[:2])}
            if not (chances := probabilities(scores, model.method)).null_count:
                summary, drawn["calibration"] = metrics.calibration(chances.to_numpy().clip(0, 1), truth)
                values |= summary
            measured.append(values)
            rows += metrics.metric_rows(name, model.method, values | {"without_record": float((row < 0).sum())})
            curves += [
                p | {"phenotype": name, "method": model.method, "curve": c}
                for c, points in drawn.items()
                for p in points
            ]
        rows += metrics.metric_rows(metrics.MEAN, model.method, metrics.mean_over(measured))
    return METRICS.from_rows(rows), CURVES.from_rows(curves)
