"""A bucket's results: every score, the cohort rows, who was left out and why, and the tallies of all three."""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from phenospark.arrays import changes, positions, strings, sum_by, whole
from phenospark.phenotyping.model import Model
from phenospark.phenotyping.scoring import SCORE_CELLS, Scorer, labels, probabilities, scorers
from phenospark.records.block import Block
from phenospark.records.parcels import Parcel, bucket_of, tables_of
from phenospark.tables import COHORT, LABELS, TALLIES

EXCLUDED = pa.schema([(name, pa.string()) for name in ("patient_id", "phenotype", "reason")])
REASONS = ["family", "negated", "uncertain", "unsupported"]
BINS = 20  # on each side of the cutoff


class Results(NamedTuple):
    scores: pa.Table  # patient_id, mentions, and a list of scores in the model's order
    cohort: pa.Table
    excluded: pa.Table

    @classmethod
    def concat(cls, parts: list["Results"], model: Model) -> "Results":
        empty = cls(
            _score_rows(strings([]), np.zeros(0, int), np.zeros((0, len(model.names)), np.float32)),
            COHORT.empty(),
            EXCLUDED.empty_table(),
        )
        return cls(*map(pa.concat_tables, zip(empty, *parts, strict=True)))

    def pack(self, bucket: int, model: Model) -> Iterator[Parcel]:
        step = max(1, SCORE_CELLS // len(model.names))
        for start in range(0, len(self.scores), step):
            yield Parcel.pack(bucket, "scores", self.scores.slice(start, step))
        yield Parcel.pack(bucket, "cohort", self.cohort, codec="lz4")
        yield Parcel.pack(bucket, "excluded", self.excluded, codec="lz4")
        yield Parcel.pack(bucket, "tallies", self.tallies(model), codec="lz4")

    @classmethod
    def unpack(cls, parcels: list[Parcel], model: Model) -> "Results":
        empty = cls.concat([], model)
        return cls(*(pa.concat_tables([table, *tables_of(parcels, kind)]) for kind, table in empty._asdict().items()))

    def split(self, patients: pa.Array) -> tuple["Results", "Results"]:
        """Those of everyone else, and those of these patients."""
        theirs = [positions(table["patient_id"], patients) >= 0 for table in self]
        parts = [(table.filter(~rows), table.filter(rows)) for table, rows in zip(self, theirs, strict=True)]
        return Results(*(part[0] for part in parts)), Results(*(part[1] for part in parts))

    def rebucketed(self, buckets: int, model: Model) -> Iterator[Parcel]:
        homes = [bucket_of(table["patient_id"], buckets) for table in self]
        for bucket in np.unique(homes[0]):
            yield from Results(*(t.filter(home == bucket) for t, home in zip(self, homes, strict=True))).pack(
                int(bucket), model
            )

    def tallies(self, model: Model) -> pa.Table:
        scores, names = score_matrix(self.scores), model.names
        width = 2 * BINS + 1
        cells = score_bins(scores, model) + (BINS + width * np.arange(len(names), dtype=np.int32))
        histogram = np.bincount(cells.ravel(), minlength=width * len(names))
        used = np.flatnonzero(histogram)
        expected = probabilities(scores.ravel(), model.method).to_numpy(zero_copy_only=False).reshape(scores.shape)
        basis = pc.if_else(self.cohort["named"], "named", "unnamed")
        parts = [
            tally(names, "patients", "", np.full(len(names), len(scores))),
            tally(names, "expected", "", np.nansum(expected, axis=0, dtype=float)),
            tally(names.take(used // width), "bin", pa.array(used % width - BINS).cast(pa.string()), histogram[used]),
            tally(self.cohort["phenotype"], "cohort", ""),
            tally(self.cohort["phenotype"], basis, self.cohort["main_concept"].fill_null("")),
            tally(self.excluded["phenotype"], "excluded", self.excluded["reason"]),
            tally(strings([""]), "mentions", "", np.array([self.scores["mentions"].to_numpy().sum()])),
        ]
        return sum_by(parts, TALLIES.names[:3])


def tally(
    phenotype: pa.Array, measure: str | pa.Array, value: str | pa.Array, count: np.ndarray | None = None
) -> pa.Table:
    measures, values = (pa.repeat(one, len(phenotype)) if isinstance(one, str) else one for one in (measure, value))
    counts = np.ones(len(phenotype)) if count is None else count
    return TALLIES.build({"phenotype": phenotype, "measure": measures, "value": values, "count": counts})


def tally_counts(tallies: pa.Table) -> dict[tuple[str, str], dict[str, float]]:
    """By phenotype and measure, then by value."""
    counts: dict[tuple[str, str], dict[str, float]] = defaultdict(dict)
    for phenotype, measure, value, count in zip(*tallies.to_pydict().values(), strict=True):
        counts[phenotype, measure][value] = count
    return counts


def total(counts: dict[tuple[str, str], dict[str, float]], phenotype: str, measure: str) -> int:
    return round(sum(counts[phenotype, measure].values()))


def prevalence(counts: dict[tuple[str, str], dict[str, float]], phenotype: str) -> float | None:
    expected = sum(counts[phenotype, "expected"].values())
    return expected / total(counts, phenotype, "patients") if expected else None


def bin_width(method: str) -> float:
    return {"map": 0.05, "calibrated": 0.5, "phenorm": 2.0, "paper": 0.5}.get(method, 1.0)


def score_bins(scores: np.ndarray, model: Model) -> np.ndarray:
    """Bins above 0 are the cohort."""
    steps = np.ceil((scores - model.column("cutoff")) / bin_width(model.method))
    return steps.clip(-BINS, BINS).astype(np.int32)


def _score_rows(patients: pa.Array, mentions: np.ndarray, scores: np.ndarray) -> pa.Table:
    listed = pa.FixedSizeListArray.from_arrays(pa.array(scores.ravel()), scores.shape[1])
    return pa.table({"patient_id": patients, "mentions": mentions, "scores": listed})


def score_matrix(rows: pa.Table) -> np.ndarray:
    return whole(rows["scores"]).flatten().to_numpy().reshape(len(rows), rows["scores"].type.list_size)


def label_rows(rows: pa.Table, model: Model, wanted: np.ndarray | slice = slice(None)) -> Iterator[pa.Table]:
    """The `labels` table from stored scores, for the wanted phenotypes."""
    step = max(1, 1_000_000 // len(model.names))
    for start in range(0, len(rows), step):
        part = rows.slice(start, step)
        scores = score_matrix(part)
        patient, phenotype = np.indices(scores.shape)[:, :, wanted].reshape(2, -1)
        columns = {"patient_id": part["patient_id"].take(patient), "phenotype": model.names.take(phenotype)}
        values = {"score": scores[patient, phenotype], "label": labels(scores, model)[patient, phenotype]}
        yield LABELS.build(columns | values | {"probability": probabilities(values["score"], model.method)})


def results_of(block: Block, model: Model) -> Results:
    return Results.concat([_results(scorer) for scorer in scorers(block, model)], model)


def _results(scorer: Scorer) -> Results:
    block, model, scores = scorer.bags.block, scorer.model, scorer.scores
    member, named = labels(scores, model), scorer.named.astype(bool).toarray()
    patient, phenotype = np.nonzero(member)
    cohort = {
        "patient_id": block.patients.take(patient),
        "phenotype": model.names.take(phenotype),
        "score": scores[patient, phenotype],
        "probability": probabilities(scores[patient, phenotype], model.method),
        "named": named[patient, phenotype],
        "main_concept": _main_concepts(scorer, patient, phenotype),
    }
    reason = np.where(named, np.int8(REASONS.index("unsupported")), _doubts(scorer))
    patient, phenotype = np.nonzero((reason >= 0) & ~member)
    excluded = [
        block.patients.take(patient),
        model.names.take(phenotype),
        strings(REASONS).take(reason[patient, phenotype]),
    ]
    rows = _score_rows(block.patients, np.bincount(block.patient), scores)
    return Results(rows, COHORT.build(cohort), pa.table(excluded, schema=EXCLUDED))


def _main_concepts(scorer: Scorer, patient: np.ndarray, phenotype: np.ndarray) -> pa.Array:
    parts = scorer.contributions(patient, phenotype).tocoo()
    order = np.lexsort((parts.col, -parts.data, parts.row))
    best = order[changes(parts.row[order])]
    column = np.full(len(patient), -1)
    column[parts.row[best]] = parts.col[best]
    return scorer.model.concepts.take(pa.array(column, mask=column < 0))


def _doubts(scorer: Scorer) -> np.ndarray:
    """Per patient and phenotype, the first reason for which a mention of the disease was no evidence, or -1."""
    kept, columns = scorer.bags.kept, scorer.bags.columns
    is_anchor = np.diff(scorer.model.anchors.indptr) > 0
    doubted = kept.take(np.flatnonzero(~kept.affirmed))
    doubted = doubted.take(np.flatnonzero(is_anchor[columns[doubted.concept]]))
    reason = np.full(scorer.scores.shape, -1, np.int8)
    for number in reversed(range(len(kept.doubts))):
        rows = np.flatnonzero(kept.doubts[REASONS[number]][doubted.context])
        mention, phenotype = scorer.model.anchors[columns[doubted.concept[rows]]].nonzero()
        reason[doubted.patient[rows][mention], phenotype] = number
    return reason
