"""The default method: vectors and knowledge propose the nodes, and calibration sets the weights."""

import numpy as np
from scipy import sparse
from scipy.special import expit

from phenospark.arrays import flags
from phenospark.phenotyping.calibration.calibrator import calibration_jobs
from phenospark.phenotyping.calibration.fit import held_back
from phenospark.phenotyping.counts.bags import Bags, damped, present
from phenospark.phenotyping.counts.lookups import true_cells
from phenospark.phenotyping.graph import PhenotypeGraph
from phenospark.phenotyping.methods.method import Method
from phenospark.phenotyping.model import Model
from phenospark.phenotyping.training import Training
from phenospark.spark.kernels import parallel_map

LENGTH_TERM = ("length_low", "length_high", "length_weight", "intercept")
KIND_WEIGHTS = ("noted_weight", "coded_weight")


class Calibrated(Method):
    uses_vectors = True
    bin_width = 0.5

    def graphs(self, training: Training) -> list[PhenotypeGraph]:
        return parallel_map(training.corpus.spark, *calibration_jobs(training))

    def affirming_notes(self, bags: Bags, model: Model) -> sparse.csr_array:
        return bags.affirming_notes if _is_from_first_release(model) else bags.evidence.notes

    def counted_by_note(self, bags: Bags, model: Model) -> sparse.csr_array:
        return bags.affirmed_by_note if _is_from_first_release(model) else bags.evidence.by_note

    def activation(self, bags: Bags, model: Model) -> sparse.csr_array:
        return damped(self.affirming_notes(bags, model))

    def starting_point(self, bags: Bags, model: Model) -> np.ndarray:
        """The anchors are left out of the record's length, so that naming the disease can never lower a score."""
        low, high, weight, intercept = (bags.along_phenotypes(model.column(name)) for name in LENGTH_TERM)
        named = bags.weighted(present(self.affirming_notes(bags, model)), model.anchors).tocoo()
        distinct = np.broadcast_to(bags.along_rows(bags.distinct_concepts), named.shape)
        length = np.broadcast_to(bags.along_rows(np.log1p(bags.distinct_concepts)), named.shape).copy()
        length[named.coords] = np.log1p(distinct[named.coords] - named.data)
        length.clip(low, high, out=length)
        length *= weight
        length += intercept
        return length

    def source_terms(self, bags: Bags, model: Model) -> list[tuple[sparse.csr_array, sparse.csr_array]]:
        """In a record of one kind, the other has had no chance to name the disease, so a name has the higher weight."""
        if model.nodes[KIND_WEIGHTS[0]].null_count == len(model.nodes):
            return []
        noted, coded = map(model.weights, KIND_WEIGHTS)
        unmixed = self.activation(bags, model).multiply(~bags.mixed[:, None]).tocsr()
        by_kind = zip(map(damped, bags.evidence_by_kind), (noted, coded), strict=True)
        return [*by_kind, (unmixed, noted.maximum(coded).multiply(model.anchors))]

    def holding_back(self, bags: Bags, model: Model, scores: np.ndarray) -> sparse.coo_array:
        """No sum of weak evidence makes a case. That takes the name, or a specific concept where cases are inferred.

        A name that follows many denials needs support.
        """
        notes, infers = bags.evidence.notes, flags(model.phenotypes["inference"].is_valid())
        cutoff, possible = (bags.along_phenotypes(model.column(name)) for name in ("cutoff", "possible_cutoff"))
        free = bags.weighted(present(notes), model.anchors + model.specific.multiply(infers))
        if bags.evidence.contested.nnz:
            doubted = bags.weighted(bags.evidence.contested, model.anchors)
            free += doubted.multiply(bags.weighted(notes, model.specific + model.treatments)) - doubted
        held = scores > np.where(np.isnan(possible), np.inf, cutoff - 1)
        held[free.nonzero()] = False
        cells = true_cells(held)
        return sparse.coo_array((held_back(scores[cells], cutoff[cells[1]]) - scores[cells], cells), scores.shape)

    def probabilities(self, scores: np.ndarray) -> np.ndarray:
        return expit(scores)


def _is_from_first_release(model: Model) -> bool:
    """Its models keep their scores: they count every affirmed mention, and hold nobody back."""
    return bool(model.phenotypes["possible_cutoff"].null_count)
