"""Weights, a probability and so a cutoff for one phenotype, from who is named and with no labels.

A patient is a case with probability sigmoid(evidence), and a case is named with probability `rate`. Who is named cannot
tell a rare disease from a seldom named one, so the rate is estimated first, from treatments; the weights then follow
by maximum likelihood. docs/methods.md has the reasons.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import optimize, sparse
from scipy.special import expit, logit

from phenospark.config import CalibratedSettings

USUAL_RATE = 0.95  # assumed, with the weight of PRIOR_PATIENTS, until a treatment says otherwise
PRIOR_PATIENTS = 5
SPECIFIC_POWER = 8  # a treatment's say falls steeply as other diseases explain its use
MAX_RIVALS = 30
NAMED_FLOOR = 0.75  # the probability of a named patient with nothing else
NO_EVIDENCE_CEILING = 0.3  # however common a disease, a long record alone puts nobody in its cohort
LENGTH_SPREAD = 0.3


class Fit(NamedTuple):
    status: str
    weights: np.ndarray
    anchor_weight: float
    intercept: float
    length_weight: float = 0.0
    length_low: float = 0.0
    length_high: float = 0.0
    naming_rate: float | None = None


def fallback(features: int) -> Fit:
    """The seed's own mentions decide."""
    return Fit("too_few_cases", np.zeros(features), logit(0.9) - logit(0.002), logit(0.002))


@dataclass(frozen=True)
class Evidence:
    features: sparse.csr_array  # patients by candidate concepts, as activation
    named: np.ndarray
    length: np.ndarray  # log(1 + distinct concepts other than the anchors)
    roles: np.ndarray
    oversampling: float

    def length_range(self, settings: CalibratedSettings) -> tuple[float, float]:
        low, high = np.quantile(self.length[~self.named], [0.05, 0.95]) if settings.record_length else (0, 0)
        return float(low), float(high)


def capped_intercept(intercept: float, slope: float, low: float, high: float) -> float:
    return min(intercept, logit(NO_EVIDENCE_CEILING) - max(slope * low, slope * high))


def calibrate(evidence: Evidence, rate: float, settings: CalibratedSettings) -> Fit:
    """For a phenotype whose named patients are cases."""
    named, (low, high) = evidence.named, evidence.length_range(settings)
    length = np.clip(evidence.length, low, high) - (low + high) / 2
    design = sparse.hstack([evidence.features, length[:, None], np.ones((len(named), 1))], format="csc")
    means = np.r_[np.isin(evidence.roles, ["treatment", "added"]), 0, 0].astype(float)
    spreads = np.r_[np.where(evidence.roles == "near", settings.near_spread, 1.0), LENGTH_SPREAD, 10]
    if rate < 0.9 and not settings.naming_rate:
        # Cases cannot be named less often than the named patients' own predicted chance of it.
        plain = _maximise(design, evidence, means / 2, np.r_[spreads[:-2].clip(max=0.5), spreads[-2:]], 1.0)
        rate = min(max(rate, expit(design @ plain)[named].mean()), USUAL_RATE)
    *weights, slope, bias = _maximise(design, evidence, means, spreads, rate)

    intercept = capped_intercept(bias + np.log(1 - rate) - slope * (low + high) / 2, slope, low, high)
    anchor_weight = logit(NAMED_FLOOR) - intercept - min(slope * low, slope * high)
    return Fit("fitted", np.array(weights), anchor_weight, intercept, slope, low, high, rate)


def _maximise(
    design: sparse.csc_array, evidence: Evidence, means: np.ndarray, spreads: np.ndarray, rate: float
) -> np.ndarray:
    """The likelihood is that of a case-control sample. No concept may count against the disease."""
    named, ratio = evidence.named, evidence.oversampling
    sign, unnamed = np.where(named, 1.0, -1.0), (~named).astype(float)
    share = named.mean()
    scale = 1 / np.sqrt(
        share * (1 - share) * np.asarray(design.power(2).sum(axis=0)) + spreads**-2
    )  # evens out the steps
    transposed = design.T

    def loss(scaled: np.ndarray) -> tuple[float, np.ndarray]:
        weights = scaled * scale
        case = expit(design @ weights).clip(1e-12, 1 - 1e-12)
        chance = rate * case
        observed, drawn = unnamed + sign * chance, 1 + chance * (ratio - 1)
        slope = ((ratio - 1) / drawn - sign / observed) * rate * case * (1 - case)
        pull = (weights - means) / spreads
        return np.log(drawn / observed).sum() + pull @ pull / 2, (transposed @ slope + pull / spreads) * scale

    start = np.r_[means[:-1], logit(min(0.9, share / (share + ratio * (1 - share)) / rate)) - 1]
    bounds = optimize.Bounds(np.r_[np.zeros(len(means) - 2), -np.inf, -np.inf], np.inf)
    found = optimize.minimize(loss, start / scale, jac=True, method="L-BFGS-B", bounds=bounds, options={"gtol": 0.01})
    return found.x * scale


def naming_rate(treatments: sparse.csc_array, named: np.ndarray, rivals: sparse.csc_array) -> float:
    """Of the people on a treatment that no other diagnosis explains, nearly all are cases; see how many are named.

    All three arguments are yes-or-no, over random patients.
    """
    patients = len(named)
    diagnoses = sparse.hstack([sparse.csc_array(named[:, None].astype(np.float32)), rivals], format="csc")
    sizes, users = (np.diff(matrix.indptr).astype(float) for matrix in (diagnoses, treatments))
    named_users = treatments.T @ named.astype(float)

    def z_scores(together: np.ndarray, size: np.ndarray, used: np.ndarray) -> np.ndarray:
        variance = size * (1 - size / patients) * used / patients * (1 - used / patients)
        return (together - size * used / patients) / np.sqrt(np.maximum(variance, 1e-9))

    seen, expected = PRIOR_PATIENTS * USUAL_RATE, float(PRIOR_PATIENTS)
    for drug in np.flatnonzero(z_scores(named_users, sizes[0], users) > 3):
        together = diagnoses.T @ treatments[:, [drug]].toarray().ravel()
        strength = z_scores(together, sizes, users[drug])
        others = 1 + np.argsort(-strength[1:], kind="stable")[:MAX_RIVALS]
        chosen = np.r_[0, others[strength[others] > 3]]
        explained = _attributable(diagnoses[:, chosen], together[chosen], users[drug])
        share = explained[0] / max(explained.sum(), 1e-9)
        seen += share**SPECIFIC_POWER * named_users[drug]
        expected += share**SPECIFIC_POWER * share * users[drug]
    return min(seen / expected, USUAL_RATE)


def _attributable(diagnoses: sparse.csc_array, together: np.ndarray, users: float) -> np.ndarray:
    """How many of a treatment's users each diagnosis accounts for, by non-negative least squares."""
    sizes = np.diff(diagnoses.indptr).astype(float)
    gram = np.block([[(diagnoses.T @ diagnoses).toarray(), sizes[:, None]], [sizes, diagnoses.shape[0]]])
    root = np.linalg.cholesky(gram + 1e-3 * np.eye(len(gram)))
    return optimize.nnls(root.T, np.linalg.solve(root, np.r_[together, users]), maxiter=1000)[0][:-1] * sizes
