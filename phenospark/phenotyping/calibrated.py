"""The default method's graph: vectors and knowledge propose the nodes, and calibration sets the weights."""

from collections import defaultdict
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import pyarrow as pa
from pyspark.sql import DataFrame
from scipy import sparse
from scipy.special import logit

from phenospark.arrays import grouped
from phenospark.config import CalibratedSettings
from phenospark.phenotyping import calibration
from phenospark.phenotyping.bags import damped, with_data
from phenospark.phenotyping.dilution import Dilution
from phenospark.phenotyping.graph import Draft
from phenospark.phenotyping.neighbours import Space
from phenospark.phenotyping.relations import Target, known_neighbours, subtypes
from phenospark.phenotyping.sample import Sample, split_roles

DISEASE_TYPES = {"T047", "T048", "T191", "problem"}
RIVALS = 3000
MIN_RIVAL_PATIENTS = 10
MIN_WEIGHT = 0.005


@dataclass
class Candidates(Draft):
    relations: dict[str, str] = field(default_factory=dict)
    cosines: dict[str, float] = field(default_factory=dict)


def with_subtypes(triples: DataFrame, targets: list[Target], wanted: bool) -> list[Candidates]:
    drafts = [Candidates(target) for target in targets]
    for draft, levels in zip(drafts, subtypes(triples, targets) if wanted else [], strict=False):
        draft.nodes |= {cui: ("subtype", level) for cui, level in levels.items()}
    return drafts


def propose(
    drafts: list[Candidates], space: Space, triples: DataFrame, concepts: pa.Table, settings: CalibratedSettings
) -> None:
    """Add to each draft the concepts that may be evidence."""
    patients = defaultdict(
        int, zip(concepts["cui"].to_pylist(), concepts["affirmed_patients"].to_pylist(), strict=True)
    )
    anchors = {draft.target.name: list(draft.nodes) for draft in drafts}
    known = dict(grouped(known_neighbours(triples, anchors, concepts, settings.known).sort_by("other"), "phenotype"))
    mixtures = [{cui: float(patients[cui]) for cui in cuis if patients[cui]} for cuis in anchors.values()]
    # Room for the anchors and exclusions among the nearest, without letting one vast hierarchy set the size for all.
    room = min(200, max(len(mixture) + len(d.target.exclude) for mixture, d in zip(mixtures, drafts, strict=True)))
    for draft, nearest in zip(drafts, space.nearest(mixtures, settings.near + room + 1), strict=True):
        barred = draft.target.exclude | draft.nodes.keys()
        draft.cosines = dict([pair for pair in nearest if pair[0] not in barred][: settings.near])
        roles = dict.fromkeys(draft.cosines, "near")
        for row in known[draft.target.name].to_pylist() if draft.target.name in known else []:
            roles[row["other"]] = "treatment" if row["treats"] else "related"
            draft.relations[row["other"]] = row["relation"]
        roles |= dict.fromkeys(draft.target.add, "added")
        draft.nodes |= {cui: (role, 1) for cui, role in roles.items() if cui not in barred}


def rival_diagnoses(concepts: pa.Table) -> list[str]:
    """What else could explain a treatment. A concept of unknown type may, which errs toward the smaller cohort."""
    common = concepts.sort_by([("affirmed_patients", "descending"), ("cui", "ascending")])
    rows = zip(*(common[name].to_pylist() for name in ("cui", "semantic_type", "affirmed_patients")), strict=True)
    return [
        cui
        for cui, types, patients in rows
        if patients >= MIN_RIVAL_PATIENTS and (not types or DISEASE_TYPES.intersection(types.split(",")))
    ][:RIVALS]


@dataclass(frozen=True)
class Calibrator:
    sample: Sample
    rivals: list[str]
    may_be_diluted: bool
    settings: CalibratedSettings

    @cached_property
    def present(self) -> sparse.csc_array:
        return (self.sample.by_concept > 0).astype(np.float32)

    def __call__(self, job: tuple[int, Candidates]) -> Candidates:
        number, draft = job
        features, anchors = split_roles(draft)
        cases = self.sample.cases(number, features, anchors)
        anchors_seen = np.diff(cases.anchors.indptr)
        roles = np.array([draft.nodes[cui][0] for cui in features], str)
        length = np.log1p(cases.concepts - anchors_seen)
        activation = damped(with_data(cases.features, cases.features.data.astype(float)))
        evidence = calibration.Evidence(activation, anchors_seen > 0, length, roles, cases.oversampling)

        if min(evidence.named.sum(), (~evidence.named).sum()) < self.settings.min_cases:
            fit = calibration.fallback(len(features))
        elif self.may_be_diluted and (dilution := Dilution(evidence)).is_clear():
            fit = dilution.fit(self.settings)
        else:
            rate = self.settings.naming_rate or self._naming_rate(draft, evidence.named[: cases.random_rows])
            fit = calibration.calibrate(evidence, rate, self.settings)

        weights = {
            cui: round(weight, 4) for cui, weight in zip(features, fit.weights, strict=True) if weight > MIN_WEIGHT
        }
        draft.star(weights | dict.fromkeys(anchors, round(fit.anchor_weight, 4)), draft.relations, draft.cosines)
        draft.fit = fit._asdict() | {"cutoff": logit(self.settings.cutoff)}
        return draft

    def _naming_rate(self, draft: Candidates, named: np.ndarray) -> float:
        treatments = [cui for cui, (role, _) in draft.nodes.items() if role in ("treatment", "added")]
        ours = {*treatments, *split_roles(draft)[1]}
        treated, rivals = (
            self.present[:, np.array([self.sample.column_of[cui] for cui in cuis], int)]
            for cuis in (treatments, [cui for cui in self.rivals if cui not in ours])
        )
        return calibration.naming_rate(treated, named, rivals)
