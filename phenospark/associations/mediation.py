"""Choosing mediators, and the verdicts: the paper's data processing inequality, and conditioning."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy import sparse

from phenospark.arrays import changes
from phenospark.associations import statistics
from phenospark.associations.cooccurrence import Counts

NONE = -1
DEPENDENT_CHI2 = 10.83  # p = 0.001
SHORTLIST = 10
STRONG_ODDS_RATIO = 5  # Mantel and Haenszel's, over the strata
CLEARLY_LEFT_Z = 2.58  # p = 0.005, one-sided


def strengths(counts: Counts, among: sparse.csr_array | None, measure: str) -> sparse.csr_array:
    """`chi2` of the pairs in `among`, or `mi` of the pairs that are clearly dependent."""
    pairs = (counts.together if among is None else counts.together.multiply(among)).tocoo()
    values = np.zeros(pairs.nnz)
    for start in range(0, pairs.nnz, 1 << 18):
        rows = slice(start, start + (1 << 18))
        first, second = np.minimum(pairs.row[rows], pairs.col[rows]), np.maximum(pairs.row[rows], pairs.col[rows])
        cells = counts.cells(first, second, pairs.data[rows].astype(float))
        values[rows] = statistics.chi_square(cells)
        if measure == "mi":
            dependent = values[rows] > DEPENDENT_CHI2
            values[rows] = 0
            values[rows][dependent] = statistics.mutual_information(cells[:, dependent])
    return sparse.csr_array((values[values > 0], (pairs.row[values > 0], pairs.col[values > 0])), pairs.shape)


def _triangles(
    strength: sparse.csr_array, sources: np.ndarray, targets: np.ndarray
) -> Iterator[tuple[np.ndarray, ...]]:
    """Per source: its pairs, its neighbours, its strength with each, and its targets' strengths with each."""
    order = np.argsort(sources, kind="stable")
    for pairs in np.split(order, np.flatnonzero(changes(sources[order]))[1:]) if len(order) else []:
        row = slice(*strength.indptr[sources[pairs[0]] : sources[pairs[0]] + 2])
        neighbours = strength.indices[row]
        if len(neighbours):
            yield pairs, neighbours, strength.data[row], strength[targets[pairs]][:, neighbours].toarray()


def paper_mediators(
    chi2: sparse.csr_array, diseases: np.ndarray, sources: np.ndarray, targets: np.ndarray
) -> np.ndarray:
    """The disease, associated with the target, that is most strongly associated with the source."""
    mediators = np.full(len(sources), NONE)
    for pairs, neighbours, to_source, to_targets in _triangles(chi2, sources, targets):
        merit = (to_targets > 0) * (to_source * diseases[neighbours])
        mediators[pairs] = np.where(merit.max(axis=1) > 0, neighbours[merit.argmax(axis=1)], NONE)
    return mediators


def dpi_verdicts(pair: np.ndarray, first_leg: np.ndarray, second_leg: np.ndarray) -> np.ndarray:
    """Each argument holds MI and its lower and upper ends; a leg is NaN where there is no mediator."""
    weaker = np.where(first_leg[0] <= second_leg[0], first_leg, second_leg)
    return np.where(pair[2] < weaker[1], "indirect", np.where(pair[1] <= weaker[2], "either", "direct"))


def conditional_mediators(
    counts: Counts, mi: sparse.csr_array, sources: np.ndarray, targets: np.ndarray, most: int
) -> np.ndarray:
    """Up to `most` per pair, best first.

    Only a concept that tells more about each end than they tell about each other can lie between them. Of those,
    take in turn the one that most lowers the pair's partial correlation.
    """
    own = statistics.mutual_information(counts.cells(np.minimum(sources, targets), np.maximum(sources, targets)))
    shortlist = np.full((len(sources), SHORTLIST), NONE)
    for pairs, neighbours, to_source, to_targets in _triangles(mi, sources, targets):
        weaker = np.minimum(to_source, to_targets)
        best = np.argsort(-weaker, axis=1, kind="stable")[:, :SHORTLIST]
        eligible = np.take_along_axis(weaker, best, axis=1) > own[pairs, None]
        shortlist[pairs, : best.shape[1]] = np.where(eligible, neighbours[best], NONE)
    chosen = np.full((len(sources), most), NONE)
    open_pairs = np.flatnonzero(shortlist[:, 0] != NONE)
    for start in range(0, len(open_pairs), 10_000):
        rows = open_pairs[start : start + 10_000]
        chosen[rows] = _greedy(counts, np.c_[sources[rows], targets[rows], shortlist[rows]], most)
    return chosen


def _greedy(counts: Counts, concepts: np.ndarray, most: int) -> np.ndarray:
    first, second = np.broadcast_arrays(concepts.clip(0)[:, :, None], concepts.clip(0)[:, None, :])
    chance = counts.totals[first] * counts.totals[second] / counts.units
    both = counts.both(first, second)
    covariance = np.where(np.isnan(both), np.minimum(chance, 1), both) - chance
    covariance *= (concepts != NONE)[:, :, None] & (concepts != NONE)[:, None, :]
    chosen, rows = np.full((len(concepts), most), NONE), np.arange(len(concepts))
    going = np.ones(len(concepts), bool)
    for step in range(most):
        variance = np.maximum(np.diagonal(covariance, axis1=1, axis2=2), 1e-9)
        x, y = covariance[:, 0], covariance[:, 1]
        left = np.maximum(variance[:, :1] - x**2 / variance, 0) * np.maximum(variance[:, 1:2] - y**2 / variance, 0)
        partial = np.where(
            (variance > 1e-6) & (left > 1e-9), (x[:, 1:2] - x * y / variance) / np.sqrt(left + 1e-12), np.inf
        )
        best = 2 + partial[:, 2:].argmin(axis=1)
        going &= (x[:, 1] > 0) & (partial[rows, best] < x[:, 1] / np.sqrt(variance[:, 0] * variance[:, 1]))
        chosen[going, step] = concepts[rows, best][going]
        pivot = covariance[rows, best]
        covariance = covariance - pivot[:, :, None] * pivot[:, None, :] / variance[rows, best][:, None, None]
    return chosen


class Conditioned(NamedTuple):
    verdict: np.ndarray
    conditional_mi: np.ndarray
    excess_left: np.ndarray


def conditional_verdicts(joint: np.ndarray, min_excess_left: float) -> Conditioned:
    """From pairs by strata by 2 by 2 counts, where index 1 means present."""
    cells = np.stack([joint[..., 1, 1], joint[..., 1, 0], joint[..., 0, 1], joint[..., 0, 0]]).astype(float)
    size, variance = cells.sum(axis=0), statistics.null_variance(cells).sum(axis=1)
    unexplained = (cells[0] - statistics.expected(cells)).sum(axis=1)
    pooled = cells.sum(axis=2)
    left = unexplained / np.maximum(pooled[0] - statistics.expected(pooled), 1e-9)
    clear = unexplained > CLEARLY_LEFT_Z * np.sqrt(variance)
    # A mediator that all but fixes one end leaves little excess, even where the link within its strata is strong.
    agreeing, opposing = ((cells[i] * cells[j] / np.maximum(size, 1)).sum(axis=1) for i, j in ((0, 3), (1, 2)))
    sizeable = (left >= min_excess_left) | (clear & (agreeing > STRONG_ODDS_RATIO * opposing))
    verdict = np.where(sizeable, np.where(clear, "direct", "either"), "indirect")
    return Conditioned(verdict, (statistics.mutual_information(cells) * size).sum(axis=1) / size.sum(axis=1), left)


def chain(source: int, target: int, through: dict[tuple[int, int], int]) -> list[int]:
    """Replace each indirect step by its mediator, for as long as that brings in a new concept."""
    path, step = [source, target], 0
    while step < len(path) - 1:
        mediator = through.get((path[step], path[step + 1]))
        if mediator is None or mediator in path:
            step += 1
        else:
            path.insert(step + 1, mediator)
    return path
