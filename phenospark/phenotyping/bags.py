"""A block as sparse matrices with a row per patient and a column per concept of interest."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa
from scipy import sparse

from phenospark.arrays import changes, positions, ranges
from phenospark.records.block import Block


@dataclass(frozen=True)
class Bags:
    """With `history`, there is a row per note instead, which holds the patient's record up to and including it."""

    block: Block
    vocabulary: pa.Array
    history: bool = False

    @property
    def rows(self) -> int:
        return len(self.block.notes if self.history else self.block.patients)

    @cached_property
    def columns(self) -> np.ndarray:
        return positions(self.block.concepts, self.vocabulary)

    @cached_property
    def kept(self) -> Block:
        wanted = self.columns >= 0
        return self.block if wanted.all() else self.block.take(np.flatnonzero(wanted.take(self.block.concept)))

    def total(self, weights: np.ndarray) -> sparse.csr_array:
        """Sum a weight for each of the kept mentions."""
        kept, entries = self.kept, self.kept.entry_starts
        shape = (self.rows, len(self.vocabulary))
        if not len(kept):
            return sparse.csr_array(shape)
        if self.history:
            return self._running_total(weights, shape)
        sums = np.add.reduceat(weights, entries, dtype=float)
        starts = np.searchsorted(kept.patient[entries], np.arange(self.rows + 1, dtype=np.int32))
        matrix = sparse.csr_array((sums, self.columns.take(kept.concept[entries]), starts.astype(np.int32)), shape)
        matrix.eliminate_zeros()
        return matrix

    def _running_total(self, weights: np.ndarray, shape: tuple[int, int]) -> sparse.csr_array:
        kept, block = self.kept, self.block
        sizes = np.diff(kept.entry_starts, append=len(kept))
        running = np.cumsum(weights, dtype=float)
        running -= np.repeat((running - weights)[kept.entry_starts], sizes)
        # A total holds until the concept's next mention, or else to the end of the patient's record.
        until = np.roll(kept.note, -1).astype(np.int64)
        last = kept.entry_starts + sizes - 1
        until[last] = np.r_[block.first_notes[1:], len(block.notes)][kept.patient[last]]
        spans = np.where(running != 0, until - kept.note, 0)
        cells = ranges(kept.note.astype(np.int64), spans), np.repeat(self.columns[kept.concept], spans)
        return sparse.csr_array((np.repeat(running, spans), cells), shape)

    @cached_property
    def mentions(self) -> sparse.csr_array:
        return self.total(np.ones(len(self.kept), bool))

    @cached_property
    def confidence(self) -> sparse.csr_array:
        return self.total(self.kept.contexts["score"].fill_null(1.0).to_numpy().take(self.kept.context))

    @cached_property
    def affirmed(self) -> sparse.csr_array:
        return self.total(self.kept.affirmed)

    @cached_property
    def affirming_notes(self) -> sparse.csr_array:
        kept = self.kept
        rows = np.flatnonzero(kept.affirmed)
        first_in_note = np.zeros(len(kept), bool)
        first_in_note[rows[changes(kept.concept[rows], kept.note[rows])]] = True
        return self.total(first_in_note)

    def notes_affirming_any(self, sets: sparse.csr_array) -> np.ndarray:
        """Per row and column of `sets`, the notes that affirm any concept of the set."""
        kept = self.kept.take(np.flatnonzero(self.kept.affirmed))
        shape = (len(kept.notes), len(self.vocabulary))
        by_note = sparse.csr_array((np.ones(len(kept)), (kept.note, self.columns[kept.concept])), shape)
        return self._over_notes((by_note @ sets > 0).toarray().astype(np.int32))

    @cached_property
    def notes(self) -> np.ndarray:
        return self._over_notes(np.ones(len(self.block.notes), int))

    @cached_property
    def distinct_concepts(self) -> np.ndarray:
        """In the whole record, not only among the concepts of interest."""
        block = self.block
        return self._over_notes(np.bincount(block.note[block.entry_starts], minlength=len(block.notes)))

    def _over_notes(self, values: np.ndarray) -> np.ndarray:
        first = self.block.first_notes
        if not self.history:
            return np.add.reduceat(values, first)
        running = np.cumsum(values, axis=0)
        return running - (running - values)[first][self.block.note_patient]


def with_data(matrix: sparse.csr_array, data: np.ndarray) -> sparse.csr_array:
    return sparse.csr_array((data, matrix.indices, matrix.indptr), matrix.shape)


def damped(notes: sparse.csr_array) -> sparse.csr_array:
    """The first note counts most: the others are often copies of it."""
    return with_data(notes, 1 + np.log(notes.data) / 4)
