"""What is counted of single concepts in each stratum, and what that leads one to expect of independent ones."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import pyarrow as pa

from phenospark.arrays import changes, from_lists, matrix_from_lists
from phenospark.associations import statistics
from phenospark.associations.filters import OUTCOMES
from phenospark.associations.strata import LEVEL_BITS, Stratifier
from phenospark.errors import InputError
from phenospark.spark.kernels import Tables
from phenospark.tables import schema_of

MAX_STRATUM_CELLS = 50_000_000
BLOCK_CELLS = 4_000_000
# A stratum's counts are its units, the sum of their lengths and of the squares, and then the units with each column.
SUMS = schema_of("stratum bigint, traits array<bigint>, counts array<bigint>")
# The row of SUMS whose counts are the filters' outcomes. No stratum has it: a record would need 10 billion concepts.
OUTCOMES_KEY = (1 << LEVEL_BITS) - 1


@dataclass
class StratumSums:
    """Rows of SUMS, being added up."""

    traits: dict[int, np.ndarray] = field(default_factory=lambda: {OUTCOMES_KEY: np.zeros(0, int)})
    counts: dict[int, np.ndarray] = field(default_factory=dict)

    def add(self, stratum: int, counts: np.ndarray) -> None:
        self.counts[stratum] = self.counts.get(stratum, 0) + counts

    def rows(self) -> Tables:
        if keys := sorted(self.counts):
            yield pa.table([keys, [self.traits[key] for key in keys], [self.counts[key] for key in keys]], schema=SUMS)


def added_sums(tables: Iterable[pa.Table]) -> Tables:
    """From every task's SUMS, one row for each stratum, in order."""
    sums = StratumSums()
    for table in tables:
        for key, traits, counts in zip(table["stratum"].to_pylist(), table["traits"], table["counts"], strict=True):
            sums.traits[key] = traits.values.to_numpy().copy()
            sums.add(key, counts.values.to_numpy())
    return sums.rows()


@dataclass(frozen=True)
class Margins:
    strata: np.ndarray  # their keys, sorted
    traits: np.ndarray  # strata by traits
    by_stratum: np.ndarray  # strata by columns
    lengths: np.ndarray  # per stratum: units, and the sum and sum of squares of their numbers of concepts
    cluster_sizes: np.ndarray | None  # as the Stratifier's
    outcomes: np.ndarray  # mentions, by entity and by the filter that removed them

    @classmethod
    def of(cls, sums: pa.Table, stratifier: Stratifier) -> "Margins":
        """From what `added_sums` gave."""
        is_stratum = sums["stratum"].to_numpy() != OUTCOMES_KEY
        strata = sums.filter(is_stratum)
        counts = matrix_from_lists(strata["counts"])
        if counts.size > MAX_STRATUM_CELLS:
            raise InputError(
                f"the patients fall into {len(counts):,} strata, too many for {stratifier.selection.size:,} concepts:"
                " give fewer sites or periods in the patients table, or raise associations.min_count"
            )
        return cls(
            strata=strata["stratum"].to_numpy(),
            traits=matrix_from_lists(strata["traits"]),
            by_stratum=counts[:, 3:].astype(np.int32),
            lengths=counts[:, :3],
            cluster_sizes=stratifier.cluster_sizes,
            outcomes=from_lists(sums["counts"].filter(~is_stratum))[0].reshape(-1, OUTCOMES),
        )

    @cached_property
    def units(self) -> int:
        return int(self.lengths[:, 0].sum())

    @cached_property
    def totals(self) -> np.ndarray:
        """The units with each column."""
        return self.by_stratum.sum(axis=0).astype(float)

    def cells(self, first: np.ndarray, second: np.ndarray, both: np.ndarray) -> np.ndarray:
        """The 2x2 table of each pair of columns."""
        return statistics.cells_of(both, self.totals[first], self.totals[second], self.units)

    @cached_property
    def mean_lengths(self) -> np.ndarray:
        return np.maximum(self.lengths[:, 1] / self.lengths[:, 0], 1)

    @cached_property
    def crowding(self) -> np.ndarray:
        """Per stratum. Independent concepts have an odds ratio of 1, less this times the cluster size of each.

        Among records with as many concepts, having one makes any other less likely. This is Hajek's allowance for it.
        Without the sizes, a drug that comes with a diagnosis and two other drugs would seem to prevent everything else.
        """
        if self.cluster_sizes is None:
            return np.zeros(len(self.strata))
        units, total, squares = self.lengths.T.astype(float)
        mean_cluster = 1 + self.totals @ (self.cluster_sizes[: len(self.totals)] - 1) / total.sum()
        # The variance of a record's length, if it were left free and as it is within the stratum.
        if_independent = np.maximum(total / units - ((self.by_stratum / units[:, None]) ** 2).sum(axis=1), 1)
        free = np.minimum(mean_cluster, self.mean_lengths) * if_independent
        within = (squares - total**2 / units) / np.maximum(units - 1, 1)
        return (1 - within / free) / free

    def cluster_sizes_of(self, columns: np.ndarray) -> np.ndarray:
        return np.ones(columns.shape) if self.cluster_sizes is None else self.cluster_sizes[columns]

    def cluster_sizes_within(self, columns: np.ndarray) -> np.ndarray:
        """Strata by columns. No concept brings more with it than a record holds."""
        return np.minimum(self.cluster_sizes_of(columns), self.mean_lengths[:, None])

    def without_length(self) -> "Margins":
        """With the strata that differ only in record length taken together."""
        starts = np.flatnonzero(changes(self.strata >> LEVEL_BITS))
        by_stratum, lengths = np.add.reduceat(self.by_stratum, starts), np.add.reduceat(self.lengths, starts)
        return Margins(self.strata[starts], self.traits[starts], by_stratum, lengths, None, self.outcomes)


@dataclass(frozen=True)
class Independence:
    """Mantel and Haenszel's sums over strata, as columns by terms.

    The count of independent columns i and j has the mean left[i] . right[j], and the variance spread[i] . spread[j].
    """

    left: np.ndarray
    right: np.ndarray
    spread: np.ndarray

    @classmethod
    def of(cls, margins: Margins, columns: np.ndarray, by_stratum: np.ndarray | None = None) -> "Independence":
        """`by_stratum` counts the columns in another way than the margins do."""
        units = margins.lengths[:, 0].astype(float)
        share = (margins.by_stratum[:, columns] if by_stratum is None else by_stratum).T / units
        variance = share * (1 - share)
        room_taken = variance * margins.cluster_sizes_within(columns).T
        spread = variance * (1 - margins.crowding * variance) * units / np.sqrt(np.maximum(units - 1, 1))
        return cls(np.c_[share * units, -room_taken * units * margins.crowding], np.c_[share, room_taken], spread)

    def mean(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        return np.maximum(_paired_products(self.left, self.right, first, second), 1e-9)

    def p_values(self, first: np.ndarray, second: np.ndarray, both: np.ndarray) -> np.ndarray:
        """0.5 for a pair that is near to chance or under it: most are, and the exact tail is slow."""
        mean, p_values = self.mean(first, second), np.full(len(both), 0.5)
        variance = _paired_products(self.spread, self.spread, first, second)
        rows = both - mean > np.sqrt(variance)
        p_values[rows] = statistics.upper_tail(both[rows], mean[rows], variance[rows], mid=True)
        return p_values


def _paired_products(left: np.ndarray, right: np.ndarray, first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """left[first] . right[second], row by row. Pairs share their ends, so blocks of a matrix product are quickest."""
    rows, row = np.unique(first, return_inverse=True)
    columns, column = np.unique(second, return_inverse=True)
    products, right = np.zeros(len(first)), right[columns].T
    step = max(1, BLOCK_CELLS // max(1, len(columns)))
    for start in range(0, len(rows), step):
        pairs = np.flatnonzero((row >= start) & (row < start + step))
        products[pairs] = (left[rows[start : start + step]] @ right)[row[pairs] - start, column[pairs]]
    return products
