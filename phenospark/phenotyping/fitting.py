"""Fitting a model by any method. All of them end in a GraphFrame whose influences come from spreading activation."""

from collections.abc import Callable
from dataclasses import dataclass

import pyarrow as pa
from pyspark.sql import DataFrame

from phenospark.config import Settings
from phenospark.evaluation.baselines import PeerFitter
from phenospark.phenotyping.calibrated import Calibrator, Candidates, propose, rival_diagnoses, with_subtypes
from phenospark.phenotyping.graph import Draft, finish
from phenospark.phenotyping.model import Model
from phenospark.phenotyping.neighbours import Space
from phenospark.phenotyping.paper import paper_graphs
from phenospark.phenotyping.relations import Target
from phenospark.phenotyping.sample import draw_sample, split_roles
from phenospark.phenotyping.seeds import Lexicon
from phenospark.records.census import profile_counts
from phenospark.records.corpus import Corpus
from phenospark.spark.kernels import parallel_map

COUNTING_CUTOFFS = {"any_mention": 0.0, "seed_or_subtype": 0.0, "rule_of_two": 1.0}


@dataclass(frozen=True)
class Training:
    corpus: Corpus
    lexicon: Lexicon
    profile: pa.Table
    triples: DataFrame
    space: Callable[[], Space]  # called only by the methods that use vectors

    def fit(self, targets: list[Target], settings: Settings) -> Model:
        if settings.method == "paper":
            drafts = paper_graphs(self.space(), self.triples, targets, settings.paper)
            return self.finish(drafts, "paper", settings.paper.steps)
        return self.fit_candidates(self.candidates(targets, settings.method, settings), settings.method, settings)

    def candidates(self, targets: list[Target], method: str, settings: Settings) -> list[Candidates]:
        drafts = with_subtypes(self.triples, targets, settings.calibrated.subtypes and method != "any_mention")
        if method in ("calibrated", "phenorm"):
            propose(drafts, self.space(), self.triples, self.lexicon.concepts, settings.calibrated)
        return drafts

    def fit_candidates(self, drafts: list[Candidates], method: str, settings: Settings) -> Model:
        if method in COUNTING_CUTOFFS:
            for draft in drafts:
                counted = draft.target.seeds if method == "any_mention" else split_roles(draft)[1]
                draft.star(dict.fromkeys(counted, float(method != "rule_of_two")), draft.relations, draft.cosines)
                draft.fit = {"status": "fitted", "cutoff": COUNTING_CUTOFFS[method]}
            return self.finish(list(drafts), method, 1)

        counts, concepts = profile_counts(self.profile), self.lexicon.concepts
        rivals = rival_diagnoses(concepts) if method == "calibrated" else []
        count = "affirming_notes" if method == "calibrated" else "affirmed"
        patients = counts["total", "patients"]
        sample = draw_sample(
            self.corpus, concepts, patients, list(drafts), rivals, count, settings.calibrated, settings.random_seed
        )
        unmarked = counts["experiencer", None] * 2 > counts["total", "mentions"]
        fitter = (
            Calibrator(sample, rivals, unmarked, settings.calibrated)
            if method == "calibrated"
            else PeerFitter(sample, method)
        )
        return self.finish(list(parallel_map(self.corpus.spark, fitter, list(enumerate(drafts)))), method, 1)

    def finish(self, drafts: list[Draft], method: str, steps: int) -> Model:
        for draft in drafts:
            if not any(cui in self.lexicon.mentioned for cui in split_roles(draft)[1]):
                draft.fit["status"] = "no_mentions"
        names = self.lexicon.names({cui for draft in drafts for cui in draft.nodes})
        return finish(self.corpus.spark, drafts, method, steps, names)
