"""Counting: X'X per partition and a reduce, then joint counts of chosen pairs with their mediators. No self-join."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property, reduce

import numpy as np
import pyarrow as pa
from scipy import sparse

from phenospark.arrays import changes
from phenospark.associations.selection import FILTERS, Selection
from phenospark.records.block import Block
from phenospark.records.corpus import Corpus, records_in
from phenospark.records.identity import UNDATED, note_days
from phenospark.records.parcels import SHARED, Parcel, by_bucket, parcels_in
from phenospark.spark import kernels

STRATA = 128
STRATUM_RATIO = 1.1  # of the longest to the shortest record in a stratum
MIN_VOCABULARY = 20  # with fewer concepts, their number says more about the illness than about the record
NOTE_BANDS = [2, 4, 10]
PRODUCT_ENTRIES = 8_000_000
PARCEL_ROWS = 512


@dataclass(frozen=True)
class Counts:
    together: sparse.csr_array  # symmetric, without the diagonal; only pairs that reach the minimum count
    margins: np.ndarray  # strata by columns
    lengths: np.ndarray  # per stratum: units, and the sum and sum of squares of their numbers of concepts
    by_concepts: bool  # the strata are by number of concepts
    filtered: np.ndarray

    @cached_property
    def units(self) -> int:
        return int(self.lengths[:, 0].sum())

    @cached_property
    def totals(self) -> np.ndarray:
        return self.margins.sum(axis=0)[: self.together.shape[0]].astype(float)

    @cached_property
    def _keys(self) -> np.ndarray:
        pairs = self.together.tocoo()
        return np.r_[pairs.row.astype(np.int64) * pairs.shape[0] + pairs.col, np.iinfo(np.int64).max]

    def both(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        """NaN for a pair under the minimum count."""
        keys = first.astype(np.int64) * self.together.shape[0] + second
        found = np.searchsorted(self._keys, keys)
        counts = np.where(self._keys[found] == keys, self.together.data.take(found, mode="clip"), np.nan)
        return np.where(first == second, self.totals[first], counts)

    def cells(self, first: np.ndarray, second: np.ndarray, both: np.ndarray | None = None) -> np.ndarray:
        """n11, n10, n01 and n00, on the first axis. Floats, so that products cannot overflow."""
        both = self.both(first, second) if both is None else both
        row, column = self.totals[first], self.totals[second]
        return np.stack([both, row - both, column - both, self.units - row - column + both])


def count_pairs(corpus: Corpus, selection: Selection) -> Counts:
    lens, size, minimum = corpus.lens, selection.size, selection.settings.min_count
    stratified = selection.settings.method != "paper"
    by_concepts = stratified and len(selection.columns) >= MIN_VOCABULARY

    def partial_counts(batches: kernels.Batches) -> Iterator[Parcel]:
        margins, lengths = np.zeros((STRATA, len(selection.columns)), np.int64), np.zeros((STRATA, 3), np.int64)
        filtered = np.zeros((len(selection.members), len(FILTERS) + 1), np.int64)

        def presences() -> Iterator[sparse.csr_array]:
            for block in records_in(batches, lens):
                kept, column, tally = selection.apply(block)
                present = selection.presence(kept, column)
                length = np.diff(present.indptr).astype(np.int64)
                measure = length if by_concepts else np.bincount(block.note_patient) if stratified else 0 * length
                stratum = np.minimum(np.log1p(measure) / np.log(STRATUM_RATIO), STRATA - 1).astype(int)
                np.add.at(lengths, stratum, np.c_[np.ones_like(length), length, length**2])
                np.add.at(margins, (np.repeat(stratum, length), present.indices), 1)
                np.add(filtered, tally, out=filtered)
                yield present[:, :size]

        total = _gram(presences(), size)
        for start in range(0, size, PARCEL_ROWS):
            part = total[start : start + PARCEL_ROWS].tocoo()
            yield Parcel.pack(start // PARCEL_ROWS, "pairs", _triplets(part.row + start, part.col, part.data))
        yield Parcel.pack(
            SHARED, "margins", *(pa.table({"n": array.ravel()}) for array in (margins, lengths, filtered))
        )

    def reduced(batches: kernels.Batches) -> Iterator[tuple[int, list[np.ndarray]]]:
        for bucket, parcels in by_bucket(parcels_in(batches)):
            if bucket == SHARED:
                parts = zip(*(parcel.unpack() for parcel in parcels), strict=True)
                yield bucket, [np.sum([table["n"].to_numpy() for table in tables], axis=0) for tables in parts]
            else:
                total = reduce(lambda a, b: a + b, (_matrix(parcel.table(), size) for parcel in parcels)).tocoo()
                yield bucket, [array[total.data >= minimum] for array in (total.row, total.col, total.data)]

    blocks = corpus.blocks().coalesce(min(kernels.cores(corpus.spark), kernels.MAX_PARTIALS * 4))
    with kernels.few_parcels_per_batch(corpus.spark):
        parts = dict(
            kernels.gather(
                kernels.regrouped(kernels.map_to_parcels(blocks, partial_counts), 1 + size // PARCEL_ROWS), reduced
            )
        )
    margins, lengths, filtered = parts.pop(SHARED)
    row, column, both = (
        np.concatenate(arrays) for arrays in zip([np.zeros(0, np.int32)] * 3, *parts.values(), strict=True)
    )
    together = sparse.csr_array((np.r_[both, both], (np.r_[row, column], np.r_[column, row])), (size, size))
    together.sort_indices()
    used = lengths.reshape(STRATA, 3)[:, 0] > 0
    return Counts(
        together,
        margins.reshape(STRATA, -1)[used],
        lengths.reshape(STRATA, 3)[used],
        by_concepts,
        filtered.reshape(len(selection.members), -1),
    )


def _gram(presences: Iterable[sparse.csr_array], size: int) -> sparse.csr_array:
    """The upper triangle of X'X."""
    total = sparse.csr_array((size, size), dtype=np.int64)
    held: list[sparse.csr_array] = []

    def product() -> sparse.csr_array:
        stacked = sparse.vstack(held, format="csr")
        held.clear()
        return sparse.triu(stacked.T.tocsr() @ stacked, 1, format="csr")

    for present in presences:
        held.append(present)
        if sum(part.nnz for part in held) > PRODUCT_ENTRIES:
            total += product()
    return total + product() if held else total


def _triplets(row: np.ndarray, column: np.ndarray, count: np.ndarray) -> pa.Table:
    return pa.table({"row": row.astype(np.int32), "column": column.astype(np.int32), "count": count})


def _matrix(triplets: pa.Table, size: int) -> sparse.csr_array:
    row, column, count = (part.to_numpy() for part in triplets.columns)
    return sparse.csr_array((count, (row, column)), (size, size))


def count_jointly(corpus: Corpus, selection: Selection, groups: np.ndarray) -> np.ndarray:
    """Per row of mediators (-1 for none), source and target: a 2x2 table for each mediator state and note band."""
    needed, local = np.unique(groups, return_inverse=True)
    local = local.reshape(groups.shape)

    def kernel(blocks: Iterator[Block]) -> np.ndarray:
        total = np.zeros((len(groups), len(NOTE_BANDS) + 1, 2 ** groups.shape[1]), np.int32)
        for block in blocks:
            present = selection.presence(*selection.apply(block)[:2])
            band = np.digitize(np.bincount(block.note_patient), NOTE_BANDS)
            for number in np.unique(band):
                total[:, number] += joint_counts(
                    present[band == number][:, needed.clip(0)].multiply(needed >= 0), local
                )
        return total

    return np.sum(corpus.fold(kernel), axis=0, dtype=np.int64).reshape(len(groups), -1, 2, 2)


def joint_counts(present: sparse.sparray, groups: np.ndarray) -> np.ndarray:
    """Per group of columns, the units in each combination of states. The first column is the highest bit."""
    units, width = present.shape[0], groups.shape[1]
    cells = sparse.coo_array(present)
    bits = np.zeros((present.shape[1], -(-units // 64)), np.uint64)
    np.bitwise_or.at(
        bits, (cells.col, cells.row >> 6), cells.data.astype(np.uint64) << (cells.row & 63).astype(np.uint64)
    )
    # Count the units that have every concept of a subset, then get the exact states by inclusion and exclusion.
    counts = np.zeros((2**width, len(groups)), np.int32)
    step = max(1, 16_000 // bits.shape[1])
    for start in range(0, len(groups), step):
        rows, subsets = slice(start, start + step), dict[int, np.ndarray]()
        for subset in range(1, 2**width):
            low = subset & -subset
            subsets[subset] = (
                bits[groups[rows, width - low.bit_length()]] if subset == low else subsets[low] & subsets[subset - low]
            )
            counts[subset, rows] = np.bitwise_count(subsets[subset]).sum(axis=1, dtype=np.int32)
    counts[0] = units
    for bit in range(width):
        halves = counts.reshape(-1, 2, 2**bit, len(groups))
        halves[:, 0] -= halves[:, 1]
    return counts.T


def count_sequences(
    corpus: Corpus, selection: Selection, drugs: np.ndarray, symptoms: np.ndarray, window: int
) -> np.ndarray:
    """Per pair: patients whose symptom is first noted within the window after the drug first is; and before it."""

    def kernel(blocks: Iterator[Block]) -> np.ndarray:
        total = np.zeros((2, len(drugs)), np.int64)
        for block in blocks:
            kept, column, _ = selection.apply(block)
            first = np.flatnonzero(changes(column, kept.patient))  # notes are in date order, with the undated last
            day = note_days(kept)[kept.note[first]].astype(np.int64)
            dated = first[day != UNDATED]
            shape = len(block.patients), len(selection.columns)
            began = sparse.csr_array((day[day != UNDATED] + UNDATED, (kept.patient[dated], column[dated])), shape)
            by_concept = began.tocsc()
            for drug in np.unique(drugs):
                pairs, users = np.flatnonzero(drugs == drug), slice(*by_concept.indptr[drug : drug + 2])
                lag = began[by_concept.indices[users]][:, symptoms[pairs]].toarray() - by_concept.data[users][:, None]
                total[:, pairs] += [((sign * lag > 0) & (sign * lag <= window)).sum(axis=0) for sign in (1, -1)]
        return total

    return np.sum(corpus.fold(kernel), axis=0)
