"""A seeded synthetic hospital with known truth, from demo size to benchmark size. No real patient is behind it."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import date
from functools import cached_property

import numpy as np
import pyarrow as pa

CHUNK_PATIENTS = 4000
FIRST_DAY = date(2020, 1, 1)
DAYS = 1826
SECTIONS = ["assessment", "medications", "hospital course", "family history"]
ASSESSMENT, MEDICATIONS, COURSE, FAMILY = range(4)
TOPIC_WIDTH = 12


@dataclass(frozen=True)
class Role:
    """One of the concepts that every synthetic disease has."""

    name: str
    semantic_type: str
    predicate: str | None  # how the knowledge ties it to the disease; None where the knowledge misses the link
    in_cases: float
    in_others: float


ROLES = [
    Role("{}", "T047", None, 0.85, 0.0),  # the other 15% of cases are never named
    Role("{}, early form", "T047", "ISA", 0.15, 0.0),
    Role("{}, late form", "T047", "ISA", 0.10, 0.0),
    Role("first-line drug for {}", "T121", "TREATS", 0.55, 0.002),
    Role("second-line drug for {}", "T121", "TREATS", 0.25, 0.002),
    Role("new drug for {}", "T121", None, 0.20, 0.001),
    Role("broad drug near {}", "T121", "TREATS", 0.35, 0.05),  # also given for the next disease
    Role("main symptom of {}", "T184", "MANIFESTATION_OF", 0.50, 0.04),
    Role("minor symptom of {}", "T184", "MANIFESTATION_OF", 0.30, 0.06),
    Role("procedure for {}", "T061", "TREATS", 0.35, 0.004),
    Role("side effect in {}", "T184", None, 0.0, 0.01),  # caused by the first-line drug, not by the disease
]
SEED, FIRST_LINE, BROAD_DRUG, SIDE_EFFECT = 0, 3, 6, 10
SIDE_EFFECT_RISK = 0.3


@dataclass(frozen=True)
class Hospital:
    """Disease 0 is set up like the phenotyping paper's: 19% prevalence, and named for 57% of the non-cases."""

    patients: int = 3000
    diseases: int = 6
    concepts: int = 600
    notes_per_patient: float = 5.9
    background_per_note: float = 12.0
    mark_experiencer: bool = True
    random_seed: int = 0

    def concept_id(self, disease: int, role: int = SEED) -> str:
        return f"S{disease * len(ROLES) + role:07d}"

    def seeds(self) -> dict[str, str]:
        return {f"disease_{disease}": self.concept_id(disease) for disease in range(self.diseases)}

    @cached_property
    def vocabulary(self) -> pa.Table:
        names = [role.name.format(f"disease {disease}") for disease in range(self.diseases) for role in ROLES]
        types = [role.semantic_type for role in ROLES] * self.diseases
        filler = range(len(names), self.concepts)
        return pa.table(
            {
                "cui": [f"S{number:07d}" for number in range(self.concepts)],
                "name": names + [f"background concept {number}" for number in filler],
                "semantic_type": types + ["T033"] * len(filler),
            }
        )

    def knowledge(self) -> pa.Table:
        """The true links, less the ones that knowledge misses, plus as much plausible noise."""
        rng = np.random.default_rng([self.random_seed, 1])
        triples = []
        for disease in range(self.diseases):
            seed = self.concept_id(disease)
            triples += [(self.concept_id(disease, i), r.predicate, seed) for i, r in enumerate(ROLES) if r.predicate]
            triples.append((self.concept_id((disease - 1) % self.diseases, BROAD_DRUG), "TREATS", seed))
            for noise in rng.integers(self.diseases * len(ROLES), self.concepts, 8):
                triples.append((f"S{noise:07d}", "ASSOCIATED_WITH", seed))
        return pa.table(dict(zip(["subject", "predicate", "object"], zip(*triples, strict=True), strict=True)))

    def links(self) -> pa.Table:
        """The planted truth for drug-symptom and disease-symptom pairs within each disease."""
        rows = []
        for disease in range(self.diseases):
            for source in (SEED, FIRST_LINE, FIRST_LINE + 1):
                for target, role in enumerate(ROLES):
                    if role.semantic_type == "T184":
                        cause = FIRST_LINE if target == SIDE_EFFECT else SEED
                        pair = {"source": self.concept_id(disease, source), "target": self.concept_id(disease, target)}
                        rows.append(pair | {"truth": "direct" if source == cause else "indirect"})
        return pa.Table.from_pylist(rows)

    def chunks(self) -> range:
        return range(-(-self.patients // CHUNK_PATIENTS))

    def mentions(self) -> Iterator[pa.Table]:
        return (self.chunk_mentions(chunk) for chunk in self.chunks())

    def gold(self) -> pa.Table:
        parts = []
        for chunk in self.chunks():
            ids, cases = self._patient_ids(chunk), self._cases(chunk)
            for disease, name in enumerate(self.seeds()):
                parts.append(pa.table({"patient_id": ids, "phenotype": [name] * len(ids), "label": cases[:, disease]}))
        return pa.concat_tables(parts)

    def chunk_mentions(self, chunk: int) -> pa.Table:
        rng = np.random.default_rng([self.random_seed, 3, chunk])
        cases = self._cases(chunk)
        notes = 1 + rng.poisson((self.notes_per_patient - 1) * rng.lognormal(-0.405, 0.9, len(cases)))
        parts = [*self._disease_mentions(rng, cases, notes), self._background(rng, cases, notes)]
        note, concept, negated, section = (np.concatenate(column) for column in zip(*parts, strict=True))
        order = np.argsort(note, kind="stable")
        note, concept, negated, section = note[order], concept[order], negated[order], section[order]

        owner = np.repeat(np.arange(len(cases)), notes)
        days = rng.integers(0, DAYS, len(owner)) + (FIRST_DAY - date(1970, 1, 1)).days
        columns = {
            "patient_id": self._patient_ids(chunk).take(owner[note]),
            "note_id": pa.array([f"N{chunk:05d}{number:06d}" for number in range(len(owner))]).take(note),
            "note_date": pa.array(days[note].astype(np.int32)).cast(pa.date32()),
            **{name: self.vocabulary[name].take(concept) for name in self.vocabulary.column_names},
            "score": rng.choice([1.0, 0.888, 0.861, 0.694], len(note), p=[0.6, 0.15, 0.15, 0.1]),
            "negated": negated,
        }
        if self.mark_experiencer:
            columns["experiencer"] = pa.array(["patient", "family"]).take((section == FAMILY).astype(np.int8))
            columns["section"] = pa.array(SECTIONS).take(section)
        return pa.table(columns)

    def _patient_ids(self, chunk: int) -> pa.Array:
        numbers = range(chunk * CHUNK_PATIENTS, min(self.patients, (chunk + 1) * CHUNK_PATIENTS))
        return pa.array([f"P{number:08d}" for number in numbers])

    def _prevalence(self) -> np.ndarray:
        return 0.19 / (1 + np.arange(self.diseases)) ** 0.65

    def _cases(self, chunk: int) -> np.ndarray:
        rng = np.random.default_rng([self.random_seed, 2, chunk])
        draws = rng.random((len(self._patient_ids(chunk)), self.diseases))
        cases = draws < self._prevalence()
        # Comorbidity: each even disease triples the risk of the next one.
        cases[:, 1::2] |= cases[:, : self.diseases - 1 : 2] & (draws[:, 1::2] < 3 * self._prevalence()[1::2])
        return cases

    def _disease_mentions(
        self, rng: np.random.Generator, cases: np.ndarray, notes: np.ndarray
    ) -> Iterator[tuple[np.ndarray, ...]]:
        def written(present: np.ndarray, role: int, share: float, negated: bool, section: int) -> tuple:
            """Each fact is in one of the patient's notes, and is copied into a share of the others."""
            patient, disease = np.nonzero(present)
            copies = 1 + rng.binomial(notes[patient] - 1, share)
            patient, disease = np.repeat(patient, copies), np.repeat(disease, copies)
            note = (np.cumsum(notes) - notes)[patient] + rng.integers(0, notes[patient])
            return note, disease * len(ROLES) + role, np.full(len(note), negated), np.full(len(note), section)

        def chance(probability: np.ndarray | float) -> np.ndarray:
            return rng.random(cases.shape, dtype=np.float32) < probability

        scale = self._prevalence() / 0.19  # rare diseases have rare drugs and symptoms
        treated = np.zeros_like(cases)
        for number, role in enumerate(ROLES):
            indicated = cases | np.roll(cases, -1, axis=1) if number == BROAD_DRUG else cases
            present = chance(np.where(indicated, role.in_cases, 0) + role.in_others * scale * ~indicated)
            if number == FIRST_LINE:
                treated = present
            if number == SIDE_EFFECT:
                present = chance(role.in_others * scale + SIDE_EFFECT_RISK * treated)
            section = {"T121": MEDICATIONS, "T047": ASSESSMENT}.get(role.semantic_type, COURSE)
            yield written(present, number, 0.45, False, section)

        family = np.minimum(0.52, self._prevalence() * np.where(np.arange(self.diseases) == 0, 3, 0.5))
        yield written(chance(family) & ~cases, SEED, 0.25, False, FAMILY)
        yield written(chance(0.1 * scale) & ~cases, SEED, 0.1, True, ASSESSMENT)

    def _background(self, rng: np.random.Generator, cases: np.ndarray, notes: np.ndarray) -> tuple[np.ndarray, ...]:
        """Zipf-distributed concepts, with a few from the topic of one of the patient's diseases."""
        first = self.diseases * len(ROLES)
        size = self.concepts - first
        note = np.repeat(np.arange(notes.sum()), 1 + rng.poisson(self.background_per_note - 1, notes.sum()))
        concept = np.exp(rng.random(len(note)) * np.log(size + 1)).astype(np.int64) - 1

        owner = np.repeat(np.arange(len(cases)), notes)[note]
        _, case_disease = np.nonzero(cases)
        count = cases.sum(axis=1)
        topical = np.flatnonzero((rng.random(len(note)) < 0.04) & (count[owner] > 0))
        disease = case_disease[(np.cumsum(count) - count)[owner[topical]] + rng.integers(0, count[owner[topical]])]
        concept[topical] = (size // 20 + disease * TOPIC_WIDTH + rng.integers(0, TOPIC_WIDTH, len(topical))) % size
        return note, first + concept, rng.random(len(note)) < 0.08, np.full(len(note), COURSE)
