"""Reflective random indexing as a map-reduce: two matrix products per block of patients, then a sum."""

import hashlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import partial, reduce

import numpy as np
import pyarrow as pa
from pyspark.sql import DataFrame
from scipy import sparse

from phenospark.arrays import mix, positions, whole
from phenospark.config import VectorSettings
from phenospark.records.block import Block
from phenospark.records.corpus import Corpus, records_in
from phenospark.records.parcels import Parcel, by_bucket, parcels_in
from phenospark.spark import kernels
from phenospark.tables import VECTORS

SHARE_CELLS = 128_000_000  # a task's running sum: 512 MB
MAX_PARTS = 128
PARCEL_CELLS = 2_000_000
DOCUMENT_CELLS = 8_000_000
DENSE_SHARE = 0.06  # BLAS beats a sparse product on concepts that are in more documents than this


def elemental_vectors(cuis: list[str], settings: VectorSettings, random_seed: int) -> sparse.csr_array:
    """Each is a function of its id and the seed alone."""
    keys = b"".join(hashlib.blake2b(f"{random_seed}:{cui}".encode(), digest_size=8).digest() for cui in cuis)
    state = np.frombuffer(keys, "<u8")
    places = np.zeros((len(cuis), settings.nonzeros), np.int32)
    for count in range(settings.nonzeros):
        state = mix(state)
        place = (state % np.uint64(settings.dimensions - count)).astype(np.int32)
        for taken in np.sort(places[:, :count], axis=1).T:  # the nth place that is still free
            place += place >= taken
        places[:, count] = place
    signs = np.tile(np.array([1, -1], np.float32), places.size // 2)
    starts = np.arange(0, places.size + 1, settings.nonzeros, dtype=np.int32)
    return sparse.csr_array((signs, places.ravel(), starts), (len(cuis), settings.dimensions))


def entropy_weights(counts: np.ndarray, sum_f_log_f: np.ndarray, documents: int) -> np.ndarray:
    if documents == 1:
        return np.ones(len(counts))
    weights = 1 + (sum_f_log_f / counts - np.log(counts)) / np.log(documents)
    return np.where(weights < 1e-9, 0, weights)  # an evenly spread concept weighs nothing, not a rounding error


def unit(vectors: np.ndarray) -> np.ndarray:
    lengths = np.sqrt(np.einsum("ij,ij->i", vectors, vectors))
    return vectors / np.where(lengths > 0, lengths, 1)[:, None]


@dataclass(frozen=True)
class Indexer:
    vocabulary: pa.Array
    weights: np.ndarray
    settings: VectorSettings
    random_seed: int

    def sums(self, blocks: Iterable[Block], wanted: slice) -> np.ndarray:
        """The wanted concepts' vectors from these blocks, before they are scaled to length 1."""
        elemental = elemental_vectors(self.vocabulary.to_pylist(), self.settings, self.random_seed)
        elemental.data *= np.repeat(self.weights.astype(np.float32), self.settings.nonzeros)
        sums = np.zeros((len(self.weights[wanted]), self.settings.dimensions), np.float32)
        step = DOCUMENT_CELLS // self.settings.dimensions
        for block in blocks:
            counts = self._counts(block)
            for start in range(0, counts.shape[0], step):
                part = counts[start : start + step] if counts.shape[0] > step else counts
                documents = _document_vectors(part, elemental)
                _add_product(sums, part.T.tocsr()[wanted], documents)
        return sums

    def _counts(self, block: Block) -> sparse.csr_array:
        columns = positions(block.concepts, self.vocabulary)
        if self.settings.document == "note":
            cells = block.note.astype(np.int32), columns.take(block.concept)
            return sparse.csr_array((np.ones(len(block), np.float32), cells), (len(block.notes), len(self.vocabulary)))
        entries = block.entry_starts
        starts = np.searchsorted(block.patient[entries], np.arange(len(block.patients) + 1, dtype=np.int32))
        counts = np.diff(entries, append=len(block)).astype(np.float32)
        shape = (len(block.patients), len(self.vocabulary))
        return sparse.csr_array((counts, columns.take(block.concept[entries]), starts.astype(np.int32)), shape)


def _document_vectors(counts: sparse.csr_array, elemental: sparse.csr_array) -> np.ndarray:
    """The product of damped counts and elemental vectors.

    Every elemental vector has as many entries, so the product's terms can be listed outright, and summed by making
    them dense. That is five times faster than a general sparse product.
    """
    places, values = (part.reshape(elemental.shape[0], -1) for part in (elemental.indices, elemental.data))
    documents = np.empty((counts.shape[0], elemental.shape[1]), np.float32)
    for start in range(0, len(documents), 128):
        bounds, rows = counts.indptr[start : start + 129], documents[start : start + 128]
        entries = slice(bounds[0], bounds[-1])
        terms = values.take(counts.indices[entries], axis=0) * (1 + np.log(counts.data[entries, None]))
        cells = (
            terms.ravel(),
            places.take(counts.indices[entries], axis=0).ravel(),
            (bounds - bounds[0]) * places.shape[1],
        )
        sparse.csr_array(cells, rows.shape).toarray(out=rows)
    return unit(documents)


def _add_product(sums: np.ndarray, counts: sparse.csr_array, documents: np.ndarray) -> None:
    spread = np.diff(counts.indptr)
    common = np.flatnonzero(spread > DENSE_SHARE * len(documents))
    for start in range(0, len(common), 1024):
        rows = common[start : start + 1024]
        sums[rows] += counts[rows].toarray() @ documents
    rare = np.flatnonzero((spread > 0) & (spread <= DENSE_SHARE * len(documents)))
    counts = counts[rare]
    for start in range(0, len(rare), 256):  # small pieces stay in the processor's cache
        sums[rare[start : start + 256]] += counts[start : start + 256] @ documents


def concept_vectors(
    corpus: Corpus, concepts: pa.Table, documents: int, settings: VectorSettings, random_seed: int
) -> DataFrame:
    """The `vectors` table. `concepts` must be the census of this corpus."""
    vocabulary, lens = whole(concepts["cui"]), corpus.lens
    entropy = concepts[f"{settings.document}_entropy"].to_numpy()
    weights = entropy_weights(concepts["mentions"].to_numpy(), entropy, documents)
    indexer = Indexer(vocabulary, weights, settings, random_seed)
    # A task sums one share of the vocabulary over one part of the patients. Shares take every nth concept, so that
    # the common concepts are spread over them.
    shares = -(-len(vocabulary) * settings.dimensions // SHARE_CELLS)
    parts = max(1, min(kernels.cores(corpus.spark), MAX_PARTS) // shares)
    parcel_rows = PARCEL_CELLS // settings.dimensions

    def partial_sums(share: int, batches: kernels.Batches) -> Iterator[Parcel]:
        sums = indexer.sums(records_in(batches, lens), slice(share, None, shares))
        for piece, start in enumerate(range(0, len(sums), parcel_rows)):
            yield Parcel(piece * shares + share, "sums", pa.py_buffer(sums[start : start + parcel_rows]))

    def finish(parcels: Iterator[Parcel]) -> Iterator[pa.Table]:
        for number, group in by_bucket(parcels):
            total = reduce(np.add, (np.frombuffer(parcel.data, np.float32) for parcel in group))
            vectors = unit(total.reshape(-1, settings.dimensions))
            piece, share = divmod(number, shares)
            cuis = vocabulary.take(share + shares * (piece * parcel_rows + np.arange(len(vectors))))
            cells = pa.Array.from_buffers(pa.binary(vectors[0].nbytes), len(vectors), [None, pa.py_buffer(vectors)])
            yield VECTORS.build({"cui": cuis, "vector": cells})

    def whole_share(share: int, batches: kernels.Batches) -> Iterator[pa.Table]:
        return finish(partial_sums(share, batches))

    blocks = corpus.blocks().coalesce(parts)
    if parts == 1:  # nothing to add up, so no shuffle
        return kernels.union(kernels.map_tables(blocks, partial(whole_share, n), VECTORS.ddl) for n in range(shares))
    sums = kernels.union(kernels.map_to_parcels(blocks, partial(partial_sums, n)) for n in range(shares))
    sums = kernels.regrouped(sums, -(-len(vocabulary) // parcel_rows))
    return kernels.map_tables(sums, lambda batches: finish(parcels_in(batches)), VECTORS.ddl)
