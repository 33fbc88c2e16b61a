"""Fitting PheNorm and MAP on the same sample and features as the default method."""

from dataclasses import dataclass

import numpy as np
from scipy.special import logit

from phenospark.evaluation.peers import fit_map, fit_phenorm
from phenospark.phenotyping.bags import with_data
from phenospark.phenotyping.calibrated import Candidates
from phenospark.phenotyping.sample import Sample, split_roles

MIN_NAMED = 5


@dataclass(frozen=True)
class PeerFitter:
    sample: Sample
    method: str

    def __call__(self, job: tuple[int, Candidates]) -> Candidates:
        number, draft = job
        features, anchors = split_roles(draft)
        cases = self.sample.cases(number, features, anchors)
        named, random = cases.anchors.sum(axis=1).astype(float), slice(cases.random_rows)
        weights = dict.fromkeys(anchors, 0.0)
        if np.count_nonzero(named[random] if self.method == "phenorm" else named) < MIN_NAMED:
            neutral = [0.5, 0, 0, 0, 1] * 2 + [logit(0.9)] if self.method == "map" else [10.0]
            draft.fit = {"status": "too_few_cases", "parameters": neutral, "intercept": -5.0 * (self.method != "map")}
        elif self.method == "map":
            parameters, cutoff = fit_map(named[named > 0], cases.notes[named > 0])
            draft.fit = {"status": "fitted", "parameters": parameters.tolist(), "cutoff": cutoff}
        else:
            logged = with_data(cases.features, np.log1p(cases.features.data, dtype=float))[random].toarray()
            intercept, on_named, on_features, on_notes = fit_phenorm(named[random], cases.notes[random], logged)
            weights |= {cui: weight for cui, weight in zip(features, on_features, strict=True) if abs(weight) > 1e-9}
            draft.fit = {
                "status": "fitted",
                "parameters": [on_named],
                "intercept": intercept,
                "length_weight": on_notes,
            }
        draft.star(weights, draft.relations, draft.cosines)
        return draft
