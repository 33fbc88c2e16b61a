"""The bounded sample that models are fitted on: random patients, and more of the named ones for each phenotype."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from scipy import sparse

from phenospark.arrays import lottery, positions, strings
from phenospark.config import CalibratedSettings
from phenospark.phenotyping.bags import Bags
from phenospark.phenotyping.graph import Draft
from phenospark.records.block import Block
from phenospark.records.corpus import Corpus

ANCHOR_ROLES = ("seed", "subtype")


class Rows(NamedTuple):
    counts: sparse.csr_array
    ticket: np.ndarray  # the patient's lottery number, which fixes the order of rows
    concepts: np.ndarray
    notes: np.ndarray
    phenotype: np.ndarray

    @classmethod
    def stacked(cls, parts: list["Rows"]) -> "Rows":
        counts, *columns = zip(*parts, strict=True)
        rows = cls(sparse.vstack(counts, format="csr"), *map(np.concatenate, columns))
        return rows.take(np.lexsort((rows.ticket, rows.phenotype)))

    def take(self, rows: np.ndarray | slice) -> "Rows":
        return Rows(*(column[rows] for column in self))


class Cases(NamedTuple):
    """One phenotype's view of the sample. The random patients come first."""

    features: sparse.csr_array
    anchors: sparse.csr_array
    concepts: np.ndarray
    notes: np.ndarray
    random_rows: int
    oversampling: float  # how much likelier a named patient was to be drawn


@dataclass(frozen=True)
class Sample:
    vocabulary: pa.Array
    random: Rows
    extra: Rows
    oversampling: np.ndarray

    @cached_property
    def by_concept(self) -> sparse.csc_array:
        return self.random.counts.tocsc()

    @cached_property
    def column_of(self) -> dict[str, int]:
        return {cui: column for column, cui in enumerate(self.vocabulary.to_pylist())}

    def cases(self, number: int, features: list[str], anchors: list[str]) -> Cases:
        extra = self.extra.take(slice(*np.searchsorted(self.extra.phenotype, [number, number + 1])))

        def columns(cuis: list[str]) -> sparse.csr_array:
            wanted = np.array([self.column_of[cui] for cui in cuis], int)
            return sparse.vstack([self.by_concept[:, wanted].tocsr(), extra.counts[:, wanted]], format="csr")

        lengths = np.r_[self.random.concepts, extra.concepts], np.r_[self.random.notes, extra.notes]
        return Cases(columns(features), columns(anchors), *lengths, len(self.random.ticket), self.oversampling[number])


def split_roles(draft: Draft) -> tuple[list[str], list[str]]:
    """Its features, and its anchors."""
    anchors = [cui for cui, (role, _) in draft.nodes.items() if role in ANCHOR_ROLES]
    return [cui for cui, (role, _) in draft.nodes.items() if role not in ANCHOR_ROLES], anchors


def draw_sample(
    corpus: Corpus,
    concepts: pa.Table,
    patients: int,
    drafts: list[Draft],
    also: list[str],
    count: str,
    settings: CalibratedSettings,
    random_seed: int,
) -> Sample:
    """`count` names the matrix of `Bags` to keep. `also` are concepts wanted in the random part only."""
    vocabulary = strings(sorted({cui for draft in drafts for cui in draft.nodes}.union(also)))
    wanted = _membership([list(draft.nodes) for draft in drafts], vocabulary)
    anchors = _membership([split_roles(draft)[1] for draft in drafts], vocabulary).T.tocsr()
    found = positions(vocabulary, concepts["cui"])
    named = np.where(found >= 0, concepts["affirmed_patients"].to_numpy()[found], 0) @ anchors
    random_rate = min(1.0, settings.sample_patients / patients)
    named_rate = np.clip(settings.sample_cases / np.maximum(named, 1), random_rate, 1.0)

    def drawn(block: Block) -> tuple[Rows, Rows]:
        bags, ticket = Bags(block, vocabulary), lottery(block.patients, random_seed + 1)
        counts = getattr(bags, count).astype(np.float32)
        rows = Rows(counts, ticket, bags.distinct_concepts, bags.notes, np.zeros(len(ticket), np.int32))
        patient, phenotype = (counts @ anchors).nonzero()
        chosen = (ticket[patient] >= random_rate) & (ticket[patient] < named_rate[phenotype])
        extra = rows.take(patient[chosen])
        own_columns = sparse.csr_array(extra.counts.multiply(wanted[phenotype[chosen]]))
        return rows.take(np.flatnonzero(ticket < random_rate)), extra._replace(
            counts=own_columns, phenotype=phenotype[chosen]
        )

    def kernel(blocks: Iterator[Block]) -> list[tuple[Rows, Rows]]:
        return [drawn(block) for block in blocks]

    random, extra = zip(*(pair for part in corpus.fold(kernel) for pair in part), strict=True)
    return Sample(vocabulary, Rows.stacked(list(random)), Rows.stacked(list(extra)), named_rate / random_rate)


def _membership(sets: list[list[str]], vocabulary: pa.Array) -> sparse.csr_array:
    columns = positions(strings([cui for cuis in sets for cui in cuis]), vocabulary)
    rows = np.repeat(np.arange(len(sets), dtype=np.int32), [len(cuis) for cuis in sets])
    return sparse.csr_array((np.ones(len(rows), np.float32), (rows, columns)), (len(sets), len(vocabulary)))
