"""Which pairs are associated at all."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse, special

from phenospark.associations import statistics
from phenospark.associations.cooccurrence import Counts
from phenospark.associations.selection import Selection

EXPECTED_BINS = 2.0 ** (np.arange(-160, 81) / 8)
BLOCK_CELLS = 4_000_000
Kinds = list[tuple[str, str]]


@dataclass(frozen=True)
class Screen:
    counts: Counts
    selection: Selection

    @cached_property
    def _factors(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Columns by terms. A pair's null mean is left[i] . right[j], and its variance spread[i] . spread[j].

        These are Mantel and Haenszel's sums over strata. Within a stratum of records with as many concepts, having
        one concept makes any other less likely; the second half of the terms is Hajek's allowance for that.
        """
        units, total, squares = self.counts.lengths.T.astype(float)
        share = self.counts.margins.T / units
        variance = share * (1 - share)
        free = np.maximum(variance.sum(axis=0), 1)
        pinned = self.counts.by_concepts * (1 - np.minimum((squares / units - (total / units) ** 2) / free, 1))
        share, variance = share[: self.selection.size], variance[: self.selection.size]
        left, right = np.c_[share * units, -variance * units * pinned / free], np.c_[share, variance]
        return left, right, variance * (1 - pinned * variance / free) * units / np.sqrt(np.maximum(units - 1, 1))

    def null(self, first: np.ndarray, second: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        left, right, spread = self._factors
        mean, variance = np.zeros((2, len(first)))
        for start in range(0, len(first), 4096):
            rows = slice(start, start + 4096)
            mean[rows] = np.einsum("ij,ij->i", left[first[rows]], right[second[rows]])
            variance[rows] = np.einsum("ij,ij->i", spread[first[rows]], spread[second[rows]])
        return np.maximum(mean, 1e-9), variance

    def p_values(self, first: np.ndarray, second: np.ndarray, both: np.ndarray) -> np.ndarray:
        """The larger of two tests' p-values, so that a pair must pass both."""
        cells = self.counts.cells(first, second, both)
        plain = statistics.expected(cells), statistics.null_variance(cells)
        if self.selection.settings.method == "paper":
            tail = statistics.upper_tail(both, *plain, mid=False)
            return np.maximum(tail, special.chdtrc(1, statistics.chi_square(cells)))
        # Holding the record's length fixed can make independent concepts look related, so the plain test stays.
        p_values = statistics.upper_tail(both, *plain, mid=True)
        rows = np.flatnonzero(p_values < 0.5)
        given_length = statistics.upper_tail(both[rows], *self.null(first[rows], second[rows]), mid=True)
        p_values[rows] = np.maximum(p_values[rows], given_length)
        return p_values

    def of_kinds(self, kinds: Kinds, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        members = self.selection.members
        found = np.zeros(np.broadcast_shapes(first.shape, second.shape), bool)
        for one, other in kinds:
            found |= (members[one][first] & members[other][second]) | (members[other][first] & members[one][second])
        return found

    def associated(self, kinds: Kinds) -> sparse.csr_array:
        """Symmetric. The pairs of these kinds are one family of tests."""
        settings, pairs = self.selection.settings, sparse.triu(self.counts.together, 1).tocoo()
        wanted = self.of_kinds(kinds, pairs.row, pairs.col)
        first, second, both = pairs.row[wanted], pairs.col[wanted], pairs.data[wanted].astype(float)
        above = both > self.counts.totals[first] * self.counts.totals[second] / self.counts.units
        first, second, both = first[above], second[above], both[above]
        if settings.cutoff == "volume":
            epsilon = statistics.volume_epsilon(self.counts.cells(first, second, both))
            passed = epsilon >= (statistics.knee(epsilon) if settings.min_epsilon is None else settings.min_epsilon)
        else:
            p_values = self.p_values(first, second, both)
            limit = statistics.benjamini_hochberg(
                p_values[p_values < 0.5], settings.false_discovery_rate, *self._family(kinds)
            )
            passed = p_values <= limit
        found = sparse.csr_array((np.ones(passed.sum(), bool), (first[passed], second[passed])), pairs.shape)
        return found + found.T

    def _family(self, kinds: Kinds) -> tuple[np.ndarray, np.ndarray]:
        """Every pair that could have been tested, by its chance of reaching the minimum count if independent."""
        minimum, (left, right, _) = self.selection.settings.min_count, self._factors
        common = np.flatnonzero(self.counts.totals >= minimum)
        tests, step = np.zeros(len(EXPECTED_BINS) + 1), max(1, BLOCK_CELLS // max(1, len(common)))
        for start in range(0, len(common), step):
            rows, columns = common[start : start + step, None], common[None, start:]
            wanted = self.of_kinds(kinds, rows, columns) & (rows < columns)
            if self.selection.settings.method == "paper":
                tests[-1] += wanted.sum()
            else:
                means = (left[rows[:, 0]] @ right[columns[0]].T)[wanted]
                tests += np.bincount(np.searchsorted(EXPECTED_BINS, means), minlength=len(tests))
        return tests, np.r_[special.gammainc(minimum, EXPECTED_BINS), 1]
