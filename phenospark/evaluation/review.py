"""Chart review: a seeded sample stratified by score, and estimates that undo the stratification."""

import zlib
from collections.abc import Iterable

import numpy as np
import pyarrow as pa

from phenospark.arrays import lottery
from phenospark.errors import InputError
from phenospark.evaluation import metrics
from phenospark.phenotyping.cohorts import BINS, score_bins, score_matrix
from phenospark.phenotyping.model import Model
from phenospark.tables import METRICS, REVIEW

STRATA = 5
COHORT_STRATA = 2
MIN_SIZE = 2 * STRATA


def strata_of_bins(histogram: np.ndarray) -> np.ndarray:
    """From the top: two halves of the cohort; as many patients again; three times as many; and the rest."""
    above = np.cumsum(histogram[::-1])[::-1] - histogram
    cohort = max(histogram[BINS + 1 :].sum(), 1)
    in_cohort = np.arange(len(histogram)) > BINS
    middle = above + histogram / 2
    return np.where(in_cohort, middle > cohort / 2, COHORT_STRATA + np.digitize(middle, [2 * cohort, 5 * cohort]))


def allocate(sizes: np.ndarray, wanted: int) -> np.ndarray:
    """Equal shares, with what a small stratum cannot fill passed on to the others."""
    taken = np.zeros(len(sizes), int)
    for done, stratum in enumerate(np.argsort(sizes, kind="stable")):
        taken[stratum] = min(sizes[stratum], (wanted - taken.sum()) // (len(sizes) - done))
    return taken


def draw(
    scores: Iterable[pa.Table], model: Model, histograms: dict[str, np.ndarray], size: int, random_seed: int
) -> pa.Table:
    """The `review` table, in an order that gives nothing away. It holds only the sample while the scores stream by."""
    strata = {name: strata_of_bins(histogram) for name, histogram in histograms.items()}
    sizes = {name: np.bincount(strata[name], histograms[name], STRATA).astype(int) for name in strata}
    held: dict[tuple[str, int], list[tuple[float, str]]] = {}
    for rows in scores:
        tickets, bins = lottery(rows["patient_id"], random_seed + 2), score_bins(score_matrix(rows), model)
        for name in strata:
            stratum = strata[name][bins[:, model.names.to_pylist().index(name)] + BINS]
            for number, quota in enumerate(allocate(sizes[name], size)):
                members = np.flatnonzero(stratum == number)
                best = members[np.argsort(tickets[members])[:quota]]
                new = zip(tickets[best], rows["patient_id"].take(best).to_pylist(), strict=True)
                held[name, number] = sorted([*held.get((name, number), []), *new])[:quota]
    drawn = [
        {
            "patient_id": patient,
            "phenotype": name,
            "label": number < COHORT_STRATA,
            "stratum": number,
            "stratum_patients": sizes[name][number],
        }
        for (name, number), members in held.items()
        for _, patient in members
    ]
    rng = np.random.default_rng(random_seed)
    shuffled = sorted((drawn[index] for index in rng.permutation(len(drawn))), key=lambda row: row["phenotype"])
    batch = f"{hash_of(shuffled):06x}"
    return REVIEW.from_rows([row | {"review_id": f"R{batch}-{number}"} for number, row in enumerate(shuffled, 1)])


def hash_of(rows: list[metrics.Row]) -> int:
    """Part of every review id, so that a sheet can never be read against another sample's key."""
    return zlib.crc32(repr(rows).encode()) >> 8


def estimate(key: pa.Table, verdicts: dict[str, bool], method: str, random_seed: int) -> pa.Table:
    """Unjudged charts are taken to be like the judged ones of their stratum."""
    strata: dict[str, dict[int, list[int]]] = {}
    for row in key.to_pylist():
        counts = strata.setdefault(row["phenotype"], {}).setdefault(
            row["stratum"], [row["label"], row["stratum_patients"], 0, 0]
        )
        counts[2] += row["review_id"] in verdicts
        counts[3] += verdicts.get(row["review_id"], False)
    rows = []
    for name, counts_of in strata.items():
        labels, sizes, read, cases = np.array(list(counts_of.values())).T
        if read.any() and not read.all():
            raise InputError(f"{name}: too few charts have a verdict yet, since one score band has none")
        if read.any():
            rates = metrics.weighted_rates(labels.astype(bool), sizes, read, cases, np.random.default_rng(random_seed))
            rows += metrics.metric_rows(name, method, rates)
    return METRICS.from_rows(rows)
