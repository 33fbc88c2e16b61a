"""Weights, a probability and so a cutoff for one phenotype, from who is named and with no labels.

A patient is a case with probability sigmoid(evidence). A case is named with probability `rate`, and anyone else with
probability `false_rate`. The data cannot tell a rare disease from a seldom named one, so the two rates are estimated
first, each from a signal of its own; the weights then follow by maximum likelihood. docs/methods.md has the reasons.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import optimize, sparse
from scipy.special import expit, logit

from phenospark.config import CalibratedSettings
from phenospark.phenotyping.bags import with_data

USUAL_RATE = 0.95  # assumed, with the weight of PRIOR_PATIENTS, until a treatment says otherwise
PRIOR_PATIENTS = 5
SPECIFIC_POWER = 8  # a treatment's say falls steeply as other diseases explain its use
MAX_RIVALS = 30
DILUTED_BELOW = 0.55  # real diseases vary enough to look 60% pure; only less than this is taken for false names
NAMED_FLOOR = 0.75  # otherwise, the probability of a named patient with nothing else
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


def fallback(status: str, features: int) -> Fit:
    """The seed's own mentions decide."""
    return Fit(status, np.zeros(features), logit(0.9) - logit(0.002), logit(0.002))


@dataclass(frozen=True)
class Evidence:
    features: sparse.csr_array  # patients by candidate concepts, as activation
    named: np.ndarray
    length: np.ndarray  # log(1 + distinct concepts other than the anchors)
    roles: np.ndarray
    oversampling: float


def calibrate(evidence: Evidence, rate: float, may_be_diluted: bool, settings: CalibratedSettings) -> Fit:
    named = evidence.named
    if named.sum() < settings.min_cases or (~named).sum() < settings.min_cases:
        return fallback("too_few_cases", evidence.features.shape[1])
    low, high = np.quantile(evidence.length[~named], [0.05, 0.95]) if settings.record_length else (0.0, 0.0)
    length = np.clip(evidence.length, low, high) - (low + high) / 2
    design = sparse.hstack([evidence.features, length[:, None], np.ones((len(named), 1))], format="csc")
    means = np.r_[np.isin(evidence.roles, ["treatment", "added"]), 0, 0].astype(float)
    spreads = np.r_[np.where(evidence.roles == "near", settings.near_spread, 1.0), LENGTH_SPREAD, 10]

    false_rate, supported_rate = dilution(evidence) if may_be_diluted else (0.0, 0.0)
    if false_rate:
        rate = settings.naming_rate or min(supported_rate, USUAL_RATE)
        false_rate = min(false_rate, 0.9 * rate)
    elif rate < 0.9 and not settings.naming_rate:
        # Cases cannot be named less often than the named patients' own predicted chance of it.
        plain = _maximise(design, evidence, means / 2, np.r_[spreads[:-2].clip(max=0.5), spreads[-2:]], 1.0, 0.0)
        rate = min(max(rate, expit(design @ plain)[named].mean()), USUAL_RATE)
    *weights, length_weight, bias = _maximise(design, evidence, means, spreads, rate, false_rate)

    intercept = bias + np.log((1 - rate) / (1 - false_rate)) - length_weight * (low + high) / 2
    if false_rate:
        anchor_weight = logit(rate) - logit(false_rate)
    else:
        anchor_weight = max(logit(NAMED_FLOOR) - intercept - min(length_weight * low, length_weight * high), 1.0)
    status = "diluted" if false_rate else "fitted"
    return Fit(status, np.array(weights), anchor_weight, intercept, length_weight, low, high, rate)


def _maximise(
    design: sparse.csc_array, evidence: Evidence, means: np.ndarray, spreads: np.ndarray, rate: float, false_rate: float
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
        chance = false_rate + (rate - false_rate) * case
        observed, drawn = unnamed + sign * chance, 1 + chance * (ratio - 1)
        slope = ((ratio - 1) / drawn - sign / observed) * (rate - false_rate) * case * (1 - case)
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


def dilution(evidence: Evidence) -> tuple[float, float]:
    """If most named patients are no cases: how often the unsupported and the well supported are named. Else zeros.

    Split the evidence in two halves. Among true cases, support in one half says little about the other. If the named
    are a mixture, the halves go together, and by how much gives the share of true cases.
    """
    named, present = evidence.named, with_data(evidence.features, np.ones(evidence.features.nnz))
    bands = np.digitize(evidence.length, np.quantile(evidence.length, np.arange(1, 8) / 8))
    controls = np.maximum(np.bincount(bands[~named], minlength=8), 1)
    # Weighs the unnamed so that their record lengths match those of the named.
    matched = ~named * (np.bincount(bands[named], minlength=8) / controls)[bands] / named.sum()
    excess = np.maximum(present.T @ (named / named.sum() - matched), 0)
    worth = np.log1p(excess / (present.T @ (~named / (~named).sum()) + 1 / len(named)))
    first = np.zeros(len(worth), bool)
    first[np.argsort(-worth * excess, kind="stable")[::2]] = True
    halves = np.stack([present @ (worth * first), present @ (worth * ~first)])
    support = halves > np.quantile(halves[:, ~named], 0.8, axis=1, keepdims=True)
    one, two = (
        half[named] - (np.bincount(bands[~named], half[~named], 8) / controls)[bands[named]] for half in support
    )

    moments = one.mean(), two.mean(), (one * two).mean()
    neither, both = ~support.any(axis=0), support.all(axis=0)
    if min(moments) <= 0 or not neither.any() or not both.any():
        return 0.0, 0.0
    purity = moments[0] * moments[1] / moments[2]
    error = purity * np.std(one / moments[0] + two / moments[1] - one * two / moments[2]) / np.sqrt(len(one))
    weight = np.where(named, 1 / evidence.oversampling, 1)
    strongest = both & (halves.sum(axis=0) >= np.median(halves.sum(axis=0)[both]))
    unsupported, supported = (float(np.average(named[rows], weights=weight[rows])) for rows in (neither, strongest))
    return (unsupported, supported) if purity + 2 * error < DILUTED_BELOW and unsupported < supported else (0.0, 0.0)
