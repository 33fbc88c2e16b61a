"""Broad structure that nothing recorded stands for, such as two hospitals' habits, as latent classes of patients.

A patient's class is drawn from its posterior, not set to the likeliest. Only then are independent concepts independent
within a class, however blurred the classes are.
"""

from dataclasses import dataclass

import numpy as np
from scipy import linalg, sparse, special

from phenospark.associations.units import ones

MIN_BREADTH = 9  # the effective number of concepts that must tell two classes apart
MIN_OWN = 0.45  # the share of them that must do so by themselves, and not through a diagnosis
ROUNDS = 4  # each may split every class in two
TRIES = 4
MIN_PATIENTS = 200
TRIAL_STEPS, STEPS = 12, 40


@dataclass(frozen=True)
class Classes:
    """In a class and at a level of record length, a concept has the log odds of its weight plus the level's shift."""

    weights: np.ndarray  # classes by concepts
    shifts: np.ndarray  # classes by levels
    shares: np.ndarray  # classes by levels

    def posterior(self, present: sparse.csr_array, levels: np.ndarray) -> np.ndarray:
        """Patients by classes."""
        empty = np.log(self.shares) - np.logaddexp(0, self._log_odds()).sum(axis=2)
        scores = np.array([present @ weights for weights in self.weights])  # quicker than one product with them all
        scores = scores + np.diff(present.indptr) * self.shifts.take(levels, axis=1) + empty.take(levels, axis=1)
        return special.softmax(scores, axis=0).T

    def _log_odds(self) -> np.ndarray:
        return self.weights[:, None, :] + self.shifts[:, :, None]

    def refitted(self, present: sparse.csr_array, levels: np.ndarray, posterior: np.ndarray) -> "Classes":
        """One Newton step for the shifts, and one for the weights."""
        count, lengths = self.shifts.shape[1], np.diff(present.indptr)
        patients = np.stack([np.bincount(levels, share, count) for share in posterior.T])
        by_level = np.stack([np.bincount(levels, share * lengths, count) for share in posterior.T])
        fitted = Classes(self.weights.copy(), self.shifts.copy(), (patients + 0.5) / (patients + 0.5).sum(axis=0))
        by_concept = np.stack([share @ present for share in posterior.T])
        for values, seen, axis in ((fitted.shifts, by_level, 2), (fitted.weights, by_concept, 1)):
            chance = special.expit(fitted._log_odds())
            expected = patients[:, :, None] * chance
            step = (seen - expected.sum(axis)) / ((expected * (1 - chance)).sum(axis) + 0.5)
            values += step.clip(-2, 2)
        return fitted


def drawn(posterior: np.ndarray, chances: np.ndarray) -> np.ndarray:
    """A class for each patient, from a number between 0 and 1."""
    return (posterior.cumsum(axis=1)[:, :-1] < chances[:, None]).sum(axis=1)


def find_classes(
    present: sparse.csr_array, levels: np.ndarray, is_diagnosis: np.ndarray, rng: np.random.Generator
) -> Classes | None:
    """Split the patients, and the parts again, for as long as a split is broad."""
    classes, posterior = None, np.ones((len(levels), 1))
    for _ in range(ROUNDS):
        member, parts = drawn(posterior, rng.random(len(levels))), []
        for number in range(posterior.shape[1]):
            rows = member == number
            split = _broad_split(present[rows], levels[rows], is_diagnosis)
            parts.append(np.zeros((len(levels), split.shape[1])))
            parts[-1][rows] = split
        if sum(part.shape[1] for part in parts) == posterior.shape[1]:
            break
        classes, posterior = _fitted(present, levels, np.hstack(parts), STEPS)
    return classes


def _fitted(
    present: sparse.csr_array, levels: np.ndarray, posterior: np.ndarray, steps: int
) -> tuple[Classes, np.ndarray]:
    """Expectation and maximisation, from a first guess at the posterior."""
    weights = special.logit((present.T @ posterior + 0.5) / (posterior.sum(axis=0) + 1)).T
    shifts = np.zeros((len(weights), levels.max() + 1))
    classes = Classes(weights, shifts, shifts).refitted(present, levels, posterior)
    for _ in range(steps):
        classes = classes.refitted(present, levels, posterior)
        posterior = classes.posterior(present, levels)
    return classes, posterior


def _broad_split(present: sparse.csr_array, levels: np.ndarray, is_diagnosis: np.ndarray) -> np.ndarray:
    """The posterior of two classes, or of one. Each principal component that stands above noise suggests a split."""
    unsplit = np.ones((len(levels), 1))
    if len(levels) < MIN_PATIENTS:
        return unsplit
    residuals = _standardised(ones(present, np.float32).toarray(), levels)
    # Where a few long records hold most of the mentions, the noise is that of fewer patients.
    weights = np.einsum("ij,ij->i", residuals, residuals)
    patients = weights.sum() ** 2 / max((weights**2).sum(), 1e-9)
    noise = 1.1 * (1 + np.sqrt(present.shape[1] / max(patients, 1))) ** 2  # a little over Marchenko and Pastur's edge
    correlations = residuals.T @ residuals
    values, vectors = linalg.eigh(correlations, subset_by_value=(noise, np.inf))
    breadth = 1 / (vectors**4).sum(axis=0)
    tried = [one for one in np.argsort((1 - values) * breadth) if breadth[one] >= 0.75 * MIN_BREADTH][:TRIES]
    for scores in (residuals @ vectors[:, tried]).T:
        guess = special.expit(3 * scores / scores.std()).astype(float)
        _, posterior = _fitted(present, levels, np.c_[guess, 1 - guess], TRIAL_STEPS)
        loadings = _loadings(residuals, levels, posterior[:, :1])
        if _is_broad(loadings, correlations, is_diagnosis, patients):
            rates = present.T @ posterior / posterior.sum(axis=0)
            if not _has_one_reason(loadings, rates, is_diagnosis):
                return posterior
    return unsplit


def centred(values: np.ndarray, levels: np.ndarray) -> np.ndarray:
    """Less the mean at each patient's level."""
    of_level = sparse.csr_array((np.ones(len(levels), np.float32), (levels, np.arange(len(levels)))))
    means = of_level @ values / np.maximum(of_level.sum(axis=1), 1)[:, None]
    return (values - means[levels]).astype(np.float32, copy=False)


def _standardised(values: np.ndarray, levels: np.ndarray) -> np.ndarray:
    residuals = centred(values, levels)
    return residuals / np.sqrt(np.maximum(np.einsum("ij,ij->j", residuals, residuals), 1e-3))


def _loadings(residuals: np.ndarray, levels: np.ndarray, posterior: np.ndarray) -> np.ndarray:
    """Each concept's correlation with the class itself, or 0 if that may be noise."""
    member = centred(posterior, levels)[:, 0]
    variance = (member**2).sum() + (posterior * (1 - posterior)).sum()
    loadings = (member @ residuals / np.sqrt(max(variance, 1e-9))).clip(-0.99, 0.99)
    return loadings * (loadings**2 * len(levels) > 10)


def _is_broad(loadings: np.ndarray, correlations: np.ndarray, is_diagnosis: np.ndarray, patients: float) -> bool:
    """Whether many concepts show the split, each by itself.

    Several diseases with their signs also split the patients, but the split leaves their links unexplained.
    """
    if not loadings.any():
        return False
    shares = loadings**2 / (loadings**2).sum()
    unexplained = np.triu(correlations - np.outer(loadings, loadings), 1)
    closest = ((unexplained + unexplained.T) * (is_diagnosis | is_diagnosis[:, None])).max(axis=1)
    is_own = closest < np.maximum(np.abs(loadings) / 2, 4 / np.sqrt(patients))
    return bool(1 / (shares**2).sum() >= MIN_BREADTH and shares[is_own].sum() >= MIN_OWN)


def _has_one_reason(loadings: np.ndarray, rates: np.ndarray, is_diagnosis: np.ndarray) -> bool:
    """Whether one concept is the reason for the split, so that its links would be adjusted away.

    It must tell far more than any other, and either all but fix the class, or be a diagnosis that the other class
    lacks, even where half the cases go unnamed.
    """

    def stands_out(information: np.ndarray, least: float) -> np.ndarray:
        return information > max(least, 2 * np.sort(information)[-2])

    information = loadings**2 / (1 - loadings**2)
    is_lacked = rates.max(axis=1) > 50 * rates.min(axis=1)
    return bool((stands_out(information, 5) | (stands_out(information * is_diagnosis, 0.3) & is_lacked)).any())
