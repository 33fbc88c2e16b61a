"""Calibration where records have both notes and codes. Each kind checks the other's names, and has its own weights."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from scipy.special import logit

from phenospark.config import CalibratedSettings
from phenospark.phenotyping.calibration.fit import MARGIN, NAMED_FLOOR, Fit, calibrate
from phenospark.phenotyping.calibration.naming import TRUSTED_CASES, Knowledge, Overlap, choose_signs
from phenospark.phenotyping.calibration.signs import Patients, ranks

NOTES, CODES = BOTH = (0, 1)
LEAST_PURITY = 0.5  # a kind whose own patients are clearly under it does not name the disease
AGREEMENT = logit(1 - (1 - NAMED_FLOOR) ** 2) - logit(NAMED_FLOOR)  # what the second kind adds to a name, at most


class Kinds(NamedTuple):
    """The activation from notes and from codes, in the records that have both."""

    features: list[sparse.csc_array]
    names: np.ndarray  # patients by kinds
    mixed: np.ndarray  # which records those are
    random_rows: int

    def only(self, kind: int) -> np.ndarray:
        """Who is named by this kind, and not by the other."""
        return (self.names[:, kind] > 0) & (self.names[:, 1 - kind] == 0)

    @property
    def both(self) -> np.ndarray:
        return self.names.min(axis=1) > 0


def calibrate_kinds(
    patients: Patients, kinds: Kinds, knowledge: Knowledge, diluted_above: float, settings: CalibratedSettings
) -> Fit:
    if kinds.both.sum() < settings.min_cases:
        return calibrate(patients, knowledge, diluted_above, settings, kinds.features)

    def purities(features: list[sparse.csc_array]) -> np.ndarray:
        return np.array([_purity(patients, kinds, kind, features[kind], knowledge, settings) for kind in BOTH]).T

    # Notes that miss a disease often miss its treatment too. So only a kind's own signs prove it impure, and the
    # other's can only cast doubt.
    purity, highest = purities(kinds.features)
    impure, doubtful = highest < LEAST_PURITY, purities([patients.features] * 2)[1] < LEAST_PURITY
    weak = int(highest.argmin())
    if impure[weak] and (impure.all() or not doubtful[1 - weak]):
        # Where both are impure, the other's false names are known to be there, however few.
        diluted_above = 0 if impure.all() else diluted_above if weak == CODES else 1
        fit, weights = _with_one_as_a_sign(patients, kinds, weak, knowledge, diluted_above, settings)
    else:
        purity = purity.clip(LEAST_PURITY, 1)
        overlap = None if (impure | doubtful).any() else _overlap(kinds, purity)
        fit = calibrate(patients, knowledge, diluted_above, settings, kinds.features, overlap)
        weights = fit.anchor_weight + logit(NAMED_FLOOR * purity) - logit(NAMED_FLOOR)
    shared = max(weights.min() - AGREEMENT, MARGIN)
    return fit._replace(anchor_weight=shared, anchor_by_kind=(weights - shared).clip(0))


def _purity(
    patients: Patients,
    kinds: Kinds,
    kind: int,
    features: sparse.csc_array,
    knowledge: Knowledge,
    settings: CalibratedSettings,
) -> tuple[float, float]:
    """How far those whom only this kind names are from the unnamed toward those whom both name; and an upper bound."""
    own, unnamed = kinds.only(kind), kinds.mixed & ~patients.named
    if min(own.sum(), unnamed.sum()) < settings.min_cases:
        return 1, 1
    rows = np.flatnonzero(kinds.both | unnamed)
    sure = Patients(features[rows], kinds.both[rows], patients.length[rows], patients.oversampling)
    if not len(signs := choose_signs(sure, knowledge)):
        return 1, 1
    rank = ranks((features[:, signs] > 0) @ np.log(sure.naming_rates[signs] / sure.named_share), unnamed) - 0.5
    (mine, my_error), (full, error) = (
        (rank[some].mean(), max(rank[some].std(), rank[unnamed].std()) / np.sqrt(some.sum()))
        for some in (own, kinds.both)
    )
    return (mine / full, (mine + 2 * my_error) / (full - 2 * error)) if full > 2 * error else (1, 1)


def _overlap(kinds: Kinds, purity: np.ndarray) -> Overlap:
    """Capture and recapture: each kind misses the share of the cases that it misses of the other's."""
    both, alone = kinds.both.sum(), np.array([kinds.only(kind).sum() for kind in BOTH]) * purity
    missed, cases = alone / (alone + both), 1 / (1 / (alone + both) + 1 / TRUSTED_CASES)
    error = np.sqrt(missed[::-1] ** 2 @ (missed * (1 - missed) / cases))
    return Overlap(1 - missed.prod(), 2 * error)


def _with_one_as_a_sign(
    patients: Patients,
    kinds: Kinds,
    weak: int,
    knowledge: Knowledge,
    diluted_above: float,
    settings: CalibratedSettings,
) -> tuple[Fit, np.ndarray]:
    """The weak kind's name is one more sign of the other's. Gives the fit, and the weight of a name in each kind."""
    named = patients.named & ~kinds.only(weak)
    rows = np.flatnonzero(named | (np.arange(len(named)) < kinds.random_rows))  # the rest were drawn for their name

    def with_column(features: sparse.csc_array, values: np.ndarray) -> sparse.csc_array:
        return sparse.hstack([features, sparse.csc_array(values[:, None])], format="csc")[rows]

    features = with_column(patients.features, kinds.names[:, weak])
    trusted = Patients(features, named[rows], patients.length[rows], patients.oversampling)
    known = replace(
        knowledge,
        related=np.r_[knowledge.related, True],
        treats=np.r_[knowledge.treats, False],
        is_diagnosis=np.r_[knowledge.is_diagnosis, True],
        other_uses=[*knowledge.other_uses, None],
    )
    by_kind = [with_column(some, np.zeros(len(named))) for some in kinds.features]
    fit = calibrate(trusted, known, diluted_above, settings, by_kind)
    weights = np.where(np.arange(2) == weak, max(fit.weights[-1], MARGIN), fit.anchor_weight)
    recaptured = kinds.both.sum() / (kinds.names[:, 1 - weak] > 0).sum() * kinds.mixed[named].mean()
    columns = fit.columns | _for_either_kind(fit, trusted.named_share, patients.named_share, recaptured)
    return fit._replace(
        weights=fit.weights[:-1], specific=fit.specific[:-1], by_kind=fit.by_kind[:-1], columns=columns
    ), weights


def _for_either_kind(fit: Fit, trusted_share: float, share: float, recaptured: float) -> dict[str, Any]:
    """The rates of being named by either kind, which give the prevalence that the trusted kind's rates give."""
    false_rate = fit.columns["false_name_rate"] or 0

    def prevalence(rate: float) -> float:
        return float(np.clip((trusted_share - false_rate) / (rate - false_rate), 1e-6, 0.99))

    cases, rate = prevalence(fit.rate), fit.rate + (1 - fit.rate) * recaptured
    falsely = max((share - cases * rate) / (1 - cases), false_rate, 1e-6)
    rates = {
        name: (own := fit.columns[name]) and min(falsely + (share - falsely) / prevalence(own), 1)
        for name in ("naming_rate", "naming_rate_low", "naming_rate_high")
    }
    return rates | {"status": "diluted", "false_name_rate": falsely}
