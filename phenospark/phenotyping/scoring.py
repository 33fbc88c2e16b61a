"""Scores for every patient and phenotype of a block: influence times starting activation, in one sparse product."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa
from scipy import sparse
from scipy.special import expit

from phenospark.evaluation.peers import map_probability
from phenospark.phenotyping.bags import Bags, damped, with_data
from phenospark.phenotyping.model import Model
from phenospark.records.block import Block

SCORE_CELLS = 16_000_000  # of a dense patients-by-phenotypes matrix


def probabilities(scores: np.ndarray, method: str) -> pa.Array:
    if method in ("calibrated", "phenorm"):
        return pa.array(expit(scores), pa.float32())
    return pa.array(scores, pa.float32()) if method == "map" else pa.nulls(len(scores), pa.float32())


def labels(scores: np.ndarray, model: Model) -> np.ndarray:
    return scores > model.column("cutoff")


def scorers(block: Block, model: Model, history: bool = False, cells: int = SCORE_CELLS) -> Iterator["Scorer"]:
    """The block in pieces of whole patients that are small enough to score at once."""
    row = block.first_notes[block.note_patient] if history else block.note_patient
    piece = row // max(1, cells // len(model.names))
    for number in np.unique(piece):
        yield Scorer(Bags(block.of_notes(piece == number), model.concepts, history), model)


@dataclass(frozen=True)
class Scorer:
    """A score is a starting point, the concepts' linear part and, in three baselines, a function of the names."""

    bags: Bags
    model: Model

    @cached_property
    def activation(self) -> sparse.csr_array:
        if self.model.method == "calibrated":
            return damped(self.bags.affirming_notes)
        if self.model.method == "phenorm":
            return with_data(self.bags.affirmed, np.log1p(self.bags.affirmed.data))
        if self.model.method == "paper":
            return self.bags.confidence
        return self.bags.mentions if self.model.method == "any_mention" else self.bags.affirmed

    @property
    def counts_every_mention(self) -> bool:
        return self.model.method in ("paper", "any_mention")

    @cached_property
    def named(self) -> sparse.csr_array:
        """How many distinct seeds and subtypes are affirmed."""
        affirmed = self.bags.affirming_notes if self.model.method == "calibrated" else self.bags.affirmed
        return with_data(affirmed, np.ones(affirmed.nnz)) @ self.model.anchors

    def starting_point(self) -> np.ndarray:
        column = self.model.column
        if self.model.method != "calibrated":
            return column("intercept") + np.outer(np.log1p(self.bags.notes), column("length_weight"))
        # The anchors are left out of the length, so that naming the disease can never lower a score.
        length = np.repeat(np.log1p(self.bags.distinct_concepts)[:, None], len(self.model.names), axis=1)
        named = self.named.tocoo()
        length[named.row, named.col] = np.log1p(self.bags.distinct_concepts[named.row] - named.data)
        length.clip(column("length_low"), column("length_high"), out=length)
        length *= column("length_weight")
        length += column("intercept")
        return length

    @cached_property
    def naming_term(self) -> np.ndarray | None:
        if self.model.method == "rule_of_two":
            return self.bags.notes_affirming_any(self.model.anchors)
        if self.model.method not in ("phenorm", "map"):
            return None
        counts = (self.bags.affirmed @ self.model.anchors).toarray()
        parameters = np.stack(list(self.model.column("parameters"))).T
        if self.model.method == "phenorm":
            return parameters[0] * np.log1p(counts)
        return map_probability(counts, self.bags.notes[:, None], parameters)

    @cached_property
    def scores(self) -> np.ndarray:
        total = self.starting_point()
        total += (self.activation @ self.model.influence).toarray()
        return (total if self.naming_term is None else total + self.naming_term).astype(np.float32)

    def contributions(self, patient: np.ndarray, phenotype: np.ndarray) -> sparse.csr_array:
        """A row for each pair, and a column for each concept."""
        parts = self.activation[patient].multiply(self.model.influence.T.tocsr()[phenotype])
        if self.naming_term is not None:
            naming = self.bags.affirmed[patient].multiply(self.model.anchors.T.tocsr()[phenotype])
            share = self.naming_term[patient, phenotype] / np.maximum(naming.sum(axis=1), 1)
            parts = parts + naming.multiply(share[:, None])
        return sparse.csr_array(parts)
