"""The default method: vectors and knowledge propose the nodes, and calibration sets the weights."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from scipy import sparse
from scipy.special import expit

from phenospark.arrays import flags
from phenospark.config import CalibratedSettings
from phenospark.mentions.context import DIAGNOSES, of_types
from phenospark.phenotyping import relations
from phenospark.phenotyping.calibration.fit import Fit, calibrate, held_back
from phenospark.phenotyping.calibration.kinds import Kinds, calibrate_kinds
from phenospark.phenotyping.calibration.naming import DILUTED_ABOVE, FEW_USES, Knowledge
from phenospark.phenotyping.calibration.signs import Patients, other_diseases
from phenospark.phenotyping.counts.bags import Bags, damped, present
from phenospark.phenotyping.counts.lookups import true_cells
from phenospark.phenotyping.graph import Node, PhenotypeGraph
from phenospark.phenotyping.methods.method import Method
from phenospark.phenotyping.model import TREATMENT_ROLES, Model
from phenospark.phenotyping.sample import Cases, Sample, draw_sample
from phenospark.phenotyping.training import Training
from phenospark.readers.cells.results import split_result
from phenospark.spark.kernels import parallel_map
from phenospark.tables.counts import profile_counts
from phenospark.tables.inputs import CODE, KINDS

OTHER_DISEASE = "other_disease"
MIN_WEIGHT = 0.005
LENGTH_TERM = ("length_low", "length_high", "length_weight", "intercept")
KIND_WEIGHTS = ("noted_weight", "coded_weight")
Uses = dict[str, list[str] | None]  # per treatment, what else it treats; None if that is much
Job = tuple[int, PhenotypeGraph, Uses]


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


@dataclass(frozen=True)
class Calibrator:
    sample: Sample
    diagnoses: set[str]
    unmarked: bool  # whether a relative's disease may pass for the patient's
    settings: CalibratedSettings

    def __call__(self, job: Job) -> PhenotypeGraph:
        number, graph, uses = job
        cases = self.sample.cases(number, graph)
        if self._split_off_other_diseases(graph, cases):
            cases = self.sample.cases(number, graph)
        features, activation = _pooled(graph, cases.features)
        patients, rows = _patients(cases, activation)
        knowledge = self._knowledge(graph, features, uses, patients)
        diluted_above = DILUTED_ABOVE if self.unmarked else 1
        if self.settings.by_kind and self.sample.kinds:
            by_kind = [self.sample.cases(number, graph, kind) for kind in self.sample.kinds]
            names = np.column_stack([some.anchors.sum(axis=1) for some in by_kind])[rows]
            own = [_pooled(graph, some.features)[1][rows] for some in by_kind]
            kinds = Kinds(own, names, cases.mixed[rows], cases.random_rows)
            fit = calibrate_kinds(patients, kinds, knowledge, diluted_above, self.settings)
            _weigh_by_kind(graph, features, fit)
        else:
            fit = calibrate(patients, knowledge, diluted_above, self.settings)

        specific = {cui for cui, one in zip(features, fit.specific, strict=True) if one}
        graph.nodes |= {
            cui: node._replace(specific=(node.parent or cui) in specific) for cui, node in graph.nodes.items()
        }
        weights = {
            cui: round(weight, 4)
            for cui, weight, further in zip(features, fit.weights, fit.by_kind.sum(axis=1), strict=True)
            if weight + further > MIN_WEIGHT or graph.nodes[cui].role == OTHER_DISEASE
        }
        graph.tree(weights, round(fit.anchor_weight, 4))
        graph.fit = fit.columns
        return graph

    def _knowledge(self, graph: PhenotypeGraph, features: list[str], uses: Uses, patients: Patients) -> Knowledge:
        """A result is measured, not written along with the name, so one of the strongest concepts needs no backing."""
        roles, column_of = np.array([graph.nodes[cui].role for cui in features], str), self.sample.column_of
        others = [uses.get(cui, []) for cui in features]
        related = roles != "near"
        if any(results := [_is_result(cui) for cui in features]):
            related[patients.strongest()] |= np.take(results, patients.strongest())
        return Knowledge(
            related=related,
            treats=np.isin(roles, TREATMENT_ROLES),
            is_diagnosis=np.array([cui in self.diagnoses for cui in features], bool),
            other_uses=[None if some is None else [column_of[cui] for cui in some] for some in others],
            conditions=self.sample.by_concept,
        )

    def _split_off_other_diseases(self, graph: PhenotypeGraph, cases: Cases) -> bool:
        """Make ordinary evidence of each subtype whose patients are unlike the seed's, with all below it."""
        anchors = graph.anchors
        is_seed = np.array([graph.nodes[cui].role == "seed" for cui in anchors])
        by_seed = cases.anchors @ is_seed > 0
        by_subtype_only = (cases.anchors @ ~is_seed > 0) & ~by_seed
        if min(by_seed.sum(), by_subtype_only.sum(), (~by_seed & ~by_subtype_only).sum()) < self.settings.min_cases:
            return False
        place = {cui: number for number, cui in enumerate(anchors)}
        lines: dict[str, list[str]] = {}  # from the top subtype down to each; a parent comes before its children
        for cui in anchors:
            lines[cui] = [*lines[parent], cui] if (parent := graph.nodes[cui].parent) else []
        cells = np.array([(place[cui], place[above]) for cui in anchors for above in lines[cui]]).T
        branches = present(cases.anchors @ sparse.csc_array((np.ones(cells.shape[1]), cells), (len(anchors),) * 2))
        differs = other_diseases(
            Patients(cases.features, by_seed, np.log1p(cases.concepts)), branches, self.settings.min_cases
        )
        for cui in anchors:
            if top := next((above for above in lines[cui] if differs[place[above]]), None):
                graph.nodes[cui] = (
                    Node(OTHER_DISEASE, 1, None, "ISA") if cui == top else Node(OTHER_DISEASE, 2, top, "ISA")
                )
        return bool(differs.any())


def _is_result(cui: str) -> bool:
    return split_result(cui)[1] is not None


def _with_results(graphs: list[PhenotypeGraph], concepts: pa.Table, most: int) -> list[PhenotypeGraph]:
    """The knowledge seldom says what a result is a sign of, so the commonest are candidates for every phenotype."""
    by_count = concepts.sort_by([("affirmed_patients", "descending"), ("cui", "ascending")])["cui"].to_pylist()
    commonest = list(filter(_is_result, by_count))[:most]
    for graph in graphs:
        graph.nodes |= {
            cui: Node("near", 1) for cui in commonest if cui not in graph.nodes and cui not in graph.target.exclude
        }
    return graphs


def calibration_jobs(training: Training) -> tuple[Calibrator, list[Job]]:
    counts, concepts = profile_counts(training.profile), training.concepts
    graphs = _with_results(training.with_products(), concepts, training.calibrated.results)
    treatments = [[cui for cui, node in one.nodes.items() if node.role in TREATMENT_ROLES] for one in graphs]
    uses = relations.other_uses(training.triples, treatments, [one.anchors for one in graphs], FEW_USES)
    conditions = sorted({cui for own in uses for others in own.values() for cui in others or []})
    noted = counts["total", "mentions"] - sum(counts["source_kind", kind] for kind in KINDS)
    by_kind = bool(training.calibrated.by_kind and noted and counts["source_kind", CODE])
    sample = draw_sample(training, graphs, lambda bags: damped(bags.evidence.notes), conditions, by_kind)
    diagnoses = concepts["cui"].filter(of_types(concepts["semantic_type"], DIAGNOSES)).to_pylist()
    # A tool that gives every mention its default experiencer has marked nothing.
    relatives = counts["experiencer", "family"] + counts["experiencer", "other"]
    unmarked = not relatives or (counts["total", "mentions"] - counts["experiencer", None]) * 2 < noted
    calibrator = Calibrator(sample, sample.column_of.keys() & diagnoses, unmarked, training.calibrated)
    return calibrator, list(zip(range(len(graphs)), graphs, uses, strict=True))


def _patients(cases: Cases, features: sparse.csc_array) -> tuple[Patients, np.ndarray | slice]:
    """With the rows of the cases that they are."""
    anchors_seen = np.bincount(cases.anchors.indices, minlength=len(cases.concepts))
    named, length = anchors_seen > 0, np.log1p(cases.concepts - anchors_seen)
    if named[cases.random_rows :].all():
        return Patients(features, named, length, cases.oversampling), slice(None)
    # Those who were drawn for a subtype that has been split off are no random patients.
    rows = np.flatnonzero(named | (np.arange(len(named)) < cases.random_rows))
    return Patients(features[rows], named[rows], length[rows], cases.oversampling), rows


def _weigh_by_kind(graph: PhenotypeGraph, features: list[str], fit: Fit) -> None:
    further = {cui: weights for cui, weights in zip(features, fit.by_kind, strict=True) if weights.any()}
    further |= {} if fit.anchor_by_kind is None else dict.fromkeys(graph.anchors, fit.anchor_by_kind)
    for cui, node in graph.nodes.items():
        if (weights := further.get(node.parent or cui)) is not None:
            noted, coded = weights.round(4).tolist()
            graph.nodes[cui] = node._replace(noted_weight=noted, coded_weight=coded)


def _pooled(graph: PhenotypeGraph, activation: sparse.csc_array) -> tuple[list[str], sparse.csc_array]:
    """The features that get a weight, and their activation: a product counts as its treatment."""
    features = graph.features
    place = {cui: number for number, cui in enumerate(cui for cui in features if not graph.nodes[cui].parent)}
    if len(place) == len(features):
        return features, activation
    cells = np.arange(len(features)), np.array([place[graph.nodes[cui].parent or cui] for cui in features], int)
    return list(place), activation @ sparse.csc_array((np.ones(len(features)), cells), (len(features), len(place)))
