"""Exact nearest neighbours by blocked matrix products over the stored vectors, for many queries at once."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from pyspark.sql import DataFrame
from scipy import sparse

from phenospark.arrays import positions, strings
from phenospark.phenotyping.vectors import unit
from phenospark.spark import kernels

PRECISION = 1_000_000  # cosines are compared to six places, and ties go to the lower id, so no order is left to chance
FILTERED_READ = 200  # so few vectors are worth asking Parquet for by id
BLOCK_ROWS = 4096
QUERY_ROWS = 1024
QUERIES_PER_JOB = 32_768


def matrix_of(cells: pa.Array) -> np.ndarray:
    offsets = np.frombuffer(cells.buffers()[1], np.int32)[cells.offset : cells.offset + len(cells) + 1]
    return np.frombuffer(cells.buffers()[2][offsets[0] : offsets[-1]], np.float32).reshape(len(cells), -1)


def top_keys(blocks: Iterable[tuple[np.ndarray, np.ndarray]], queries: np.ndarray, count: int) -> np.ndarray:
    """Per query, the best keys: the cosine in the high 32 bits, and the concept's rank, reversed, in the low ones."""
    best = np.zeros((len(queries), count), np.int64)
    for ranks, vectors in blocks:
        exact = vectors.astype(float).T * PRECISION
        for start in range(0, len(queries), QUERY_ROWS):
            rows = slice(start, start + QUERY_ROWS)
            keys = np.rint(queries[rows].astype(float) @ exact).astype(np.int64) << 32 | (0xFFFFFFFF - ranks)
            best[rows] = np.partition(np.hstack([best[rows], keys]), -count, axis=1)[:, -count:]
    return best


@dataclass(frozen=True)
class Space:
    vectors: DataFrame
    vocabulary: pa.Array  # sorted

    def combined(self, mixtures: list[dict[str, float]]) -> np.ndarray:
        """The unit vector of each weighted sum of concepts. Those without a vector add nothing."""
        cuis = strings([cui for mixture in mixtures for cui in mixture])
        ranks = positions(cuis, self.vocabulary)
        rows = np.repeat(np.arange(len(mixtures)), [len(mixture) for mixture in mixtures])
        weights = np.array([weight for mixture in mixtures for weight in mixture.values()], float)
        known = ranks >= 0
        mixing = sparse.csc_array((weights[known], (rows[known], ranks[known])), (len(mixtures), len(self.vocabulary)))
        vocabulary = self.vocabulary

        def partial_sums(batches: kernels.Batches) -> tuple[np.ndarray, np.ndarray] | None:
            total = None
            for block_ranks, vectors in _blocks(batches, vocabulary):
                part = mixing[:, block_ranks].tocsr()
                used = np.flatnonzero(np.diff(part.indptr))
                total = np.zeros((mixing.shape[0], vectors.shape[1])) if total is None else total
                total[used] += part[used] @ vectors
            return None if total is None else (np.flatnonzero(total.any(axis=1)), total[total.any(axis=1)])

        wanted = self.vectors
        if 0 < known.sum() <= FILTERED_READ:
            wanted = wanted.where(wanted["cui"].isin(cuis.filter(known).to_pylist()))
        parts = [part for part in kernels.fold(wanted, partial_sums) if part]
        total = np.zeros((len(mixtures), parts[0][1].shape[1]))
        for used, sums in parts:
            total[used] += sums
        return unit(total).astype(np.float32)

    def nearest(self, mixtures: list[dict[str, float]], count: int) -> list[list[tuple[str, float]]]:
        """For each mixture, the concepts of highest positive cosine, best first. Its own concepts are among them."""
        found, cuis = [], self.vocabulary.to_pylist()
        for start in range(0, len(mixtures), QUERIES_PER_JOB):
            keys = self._keys(self.combined(mixtures[start : start + QUERIES_PER_JOB]), count)
            for row in keys.tolist():
                found.append([(cuis[0xFFFFFFFF - (k & 0xFFFFFFFF)], (k >> 32) / PRECISION) for k in row if k >> 32 > 0])
        return found

    def _keys(self, queries: np.ndarray, count: int) -> np.ndarray:
        vocabulary = self.vocabulary
        parts = kernels.fold(self.vectors, lambda batches: top_keys(_blocks(batches, vocabulary), queries, count))
        return np.sort(np.hstack(parts), axis=1)[:, ::-1][:, :count]


def _blocks(batches: kernels.Batches, vocabulary: pa.Array) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    rank_of = {cui: rank for rank, cui in enumerate(vocabulary.to_pylist())}
    for batch in batches:
        for start in range(0, len(batch), BLOCK_ROWS):
            block = batch.slice(start, BLOCK_ROWS)
            yield np.array([rank_of[cui] for cui in block["cui"].to_pylist()]), matrix_of(block["vector"])
