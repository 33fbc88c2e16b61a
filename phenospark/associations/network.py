"""From records to the `associations` table, by either method."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyspark.sql import DataFrame
from scipy import sparse

from phenospark.arrays import hashes, whole
from phenospark.associations import mediation, statistics
from phenospark.associations.cooccurrence import Counts, count_jointly, count_sequences
from phenospark.associations.mediation import NONE
from phenospark.associations.screening import Screen
from phenospark.associations.selection import Selection
from phenospark.errors import InputError
from phenospark.phenotyping.graph import new_graph_frame
from phenospark.records.corpus import Corpus
from phenospark.spark.kernels import parallel_map
from phenospark.tables import ASSOCIATIONS

if TYPE_CHECKING:
    from graphframes import GraphFrame

MAX_PAIRS = 3_000_000
CHAIN_DEPTH = 2  # rounds of legs that are judged, beyond the pairs that were asked for
BOOTSTRAP_CELLS = 64_000


@dataclass(frozen=True)
class Network:
    corpus: Corpus
    selection: Selection
    counts: Counts
    random_seed: int

    @cached_property
    def screen(self) -> Screen:
        return Screen(self.counts, self.selection)

    def table(self, concepts: pa.Table) -> pa.Table:
        settings = self.selection.settings
        wanted = self.screen.associated(settings.kinds)
        pairs, columns = self._requested(wanted)
        if not len(pairs):
            return ASSOCIATIONS.empty()
        with_diseases = [(name, "disease") for name in settings.entities]
        legs = self.screen.associated(
            [k for k in with_diseases if k not in settings.kinds and k[::-1] not in settings.kinds]
        )
        chi2 = mediation.strengths(self.counts, wanted + legs, "chi2")

        def by_paper(judged: np.ndarray) -> np.ndarray:
            return mediation.paper_mediators(chi2, self.selection.members["disease"], *judged.T)[:, None]

        if settings.method == "paper":
            judged, mediators = _with_legs(pairs, by_paper)
            triangle = self._triangle(judged, mediators[:, 0])
            verdicts = triangle["dpi_verdict"]
        else:
            mi = mediation.strengths(self.counts, None, "mi")
            judged, mediators = _with_legs(
                pairs,
                lambda some: mediation.conditional_mediators(
                    self.counts, mi, some[:, 0], some[:, 1], settings.max_mediators
                ),
            )
            triangle = self._triangle(pairs, by_paper(pairs)[:, 0])
            verdicts, information, left = self._conditioned(judged, mediators)
            columns |= {"conditional_mi": information, "excess_left": left}

        indirect = verdicts == "indirect"
        through = dict(zip(map(tuple, judged[indirect].tolist()), mediators[indirect, 0].tolist(), strict=True))
        paths = [mediation.chain(a, b, through) if (a, b) in through else None for a, b in pairs.tolist()]
        columns |= triangle | {
            "verdict": verdicts,
            "mediator": mediators[:, 0],
            "source": pairs[:, 0],
            "target": pairs[:, 1],
        }
        columns = {name: values[: len(pairs)] for name, values in columns.items()} | self._measures(pairs)
        lists: dict[str, list] = {
            "path": paths,
            "mediators": [[m for m in row if m != NONE] for row in mediators[: len(pairs)].tolist()],
        }
        return self._named(columns, lists, concepts)

    def _requested(self, associated: sparse.csr_array) -> tuple[np.ndarray, dict[str, np.ndarray]]:
        """The associated pairs in the order of `pairs`, each once, with its kind."""
        settings, members, found = self.selection.settings, self.selection.members, associated.tocoo()
        kind = np.full(found.nnz, "", object)
        for source, target in reversed(settings.kinds):
            kind[
                members[source][found.row] & members[target][found.col] & ((source != target) | (found.row < found.col))
            ] = f"{source}:{target}"
        pairs, columns = np.c_[found.row, found.col][kind != ""].astype(np.int64), {"kind": kind[kind != ""]}
        if len(pairs) > MAX_PAIRS:
            raise InputError(
                f"{len(pairs):,} pairs are associated, over the limit of {MAX_PAIRS:,}: raise associations.min_count"
            )
        if not settings.window_days or "drug" not in members or "symptom" not in members:
            return pairs, columns
        timed, order = np.isin(columns["kind"], ["drug:symptom", "symptom:drug"]), np.full((2, len(pairs)), np.nan)
        drugs, symptoms = np.where(columns["kind"] == "drug:symptom", pairs.T, pairs.T[::-1])[:, timed]
        order[:, timed] = count_sequences(self.corpus, self.selection, drugs, symptoms, settings.window_days)
        kept = ~timed | ((order[0] >= settings.min_count) & (order[0] > order[1]))
        return pairs[kept], {
            "kind": columns["kind"][kept],
            "drug_first": order[0, kept],
            "symptom_first": order[1, kept],
        }

    def _triangle(self, pairs: np.ndarray, mediator: np.ndarray) -> dict[str, np.ndarray]:
        """The paper's three intervals and its verdict."""
        (source, target), has = pairs.T, mediator != NONE
        edges = np.sort(np.r_[pairs, np.c_[source, mediator][has], np.c_[mediator, target][has]], axis=1)
        keys, back = np.unique(edges[:, 0] * self.selection.size + edges[:, 1], return_inverse=True)
        cells = self.counts.cells(*np.divmod(keys, self.selection.size))
        found = np.r_[
            [statistics.mutual_information(cells)],
            self._intervals(keys, cells),
            [np.where(cells > 0, cells, np.inf).min(axis=0)],
        ]
        own, first, second = found[:, back[: len(pairs)]], *np.full((2, 4, len(pairs)), np.nan)
        first[:, has], second[:, has] = np.split(found[:, back[len(pairs) :]], 2, axis=1)
        columns = {
            "dpi_mediator": mediator,
            "dpi_verdict": mediation.dpi_verdicts(own, first, second),
            "triangle_min_count": np.nanmin([own[3], first[3], second[3]], axis=0),
        }
        for name, values in (("mi", own), ("source_mediator_mi", first), ("mediator_target_mi", second)):
            columns |= dict(zip([name, f"{name}_low", f"{name}_high"], values, strict=False))
        return columns

    def _intervals(self, keys: np.ndarray, cells: np.ndarray) -> np.ndarray:
        """Seeded by the two ids, so that a pair's interval does not depend on which other pairs are there."""
        settings, ids = self.selection.settings, hashes(self.selection.columns)
        seeds = np.c_[
            np.full(len(keys), self.random_seed, np.uint64), ids[np.stack(np.divmod(keys, self.selection.size), axis=1)]
        ]
        draws, confidence = settings.bootstrap_draws, settings.confidence
        step = max(1, BOOTSTRAP_CELLS // draws)

        def intervals(start: int) -> np.ndarray:
            return statistics.bootstrap_intervals(
                cells[:, start : start + step], seeds[start : start + step].tolist(), draws, confidence
            )

        return np.hstack(parallel_map(self.corpus.spark, intervals, range(0, len(keys), step)))

    def _conditioned(self, pairs: np.ndarray, mediators: np.ndarray) -> mediation.Conditioned:
        """A pair that no concept could lie between is direct, with all of its information left."""
        information = statistics.mutual_information(self.counts.cells(*pairs.T))
        result = mediation.Conditioned(np.full(len(pairs), "direct", object), information, np.ones(len(pairs)))
        rows = np.flatnonzero(mediators[:, 0] != NONE)
        for start in range(0, len(rows), 250_000):
            some = rows[start : start + 250_000]
            joint = count_jointly(self.corpus, self.selection, np.c_[mediators[some], pairs[some]])
            for column, values in zip(
                result, mediation.conditional_verdicts(joint, self.selection.settings.min_excess_left), strict=True
            ):
                column[some] = values
        return result

    def _measures(self, pairs: np.ndarray) -> dict[str, np.ndarray]:
        cells = self.counts.cells(*pairs.T)
        return {
            **dict(zip(["n11", "n10", "n01", "n00"], cells, strict=True)),
            "expected": self.screen.null(*pairs.T)[0],
            "chi2": statistics.chi_square(cells),
            "epsilon": statistics.volume_epsilon(cells),
            "p_value": self.screen.p_values(pairs[:, 0], pairs[:, 1], cells[0]),
            **statistics.disproportionality(cells, self.selection.settings.confidence),
        }

    def _named(self, columns: dict[str, np.ndarray], lists: dict[str, list], concepts: pa.Table) -> pa.Table:
        cuis = self.selection.columns
        names = whole(pc.coalesce(concepts["name"].take(pc.index_in(cuis, concepts["cui"])), cuis))
        arrays = {name: pa.array(values, from_pandas=True) for name, values in columns.items()}
        for name in ("source", "target", "mediator", "dpi_mediator"):
            index = pa.array(columns[name], mask=columns[name] == NONE)
            arrays |= {name: cuis.take(index), f"{name}_name": names.take(index)}
        for name, labels, given in (
            ("path", cuis, "path"),
            ("path_names", names, "path"),
            ("mediators", cuis, "mediators"),
        ):
            listed = pa.array(lists[given], pa.list_(pa.int64()))
            arrays[name] = pa.ListArray.from_arrays(listed.offsets, labels.take(listed.values), mask=listed.is_null())
        return ASSOCIATIONS.build(arrays).sort_by(
            [("chi2", "descending"), ("source", "ascending"), ("target", "ascending")]
        )


def _with_legs(pairs: np.ndarray, choose: Callable[[np.ndarray], np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """The pairs, then the steps through their mediators, which a chained path needs verdicts on; and all mediators."""
    mediators = choose(pairs)
    for _ in range(CHAIN_DEPTH):
        (source, target), mediator = pairs[mediators[:, 0] != NONE].T, mediators[mediators[:, 0] != NONE, 0]
        keys = np.setdiff1d(np.r_[source << 32 | mediator, mediator << 32 | target], pairs[:, 0] << 32 | pairs[:, 1])
        legs = np.c_[keys >> 32, keys & 0xFFFFFFFF]
        pairs, mediators = np.r_[pairs, legs], np.r_[mediators, choose(legs)]
    return pairs, mediators


def association_graph(associations: DataFrame) -> "GraphFrame":
    ends = associations.selectExpr("stack(2, source, source_name, target, target_name) as (id, name)")
    return new_graph_frame(ends.distinct(), associations.withColumnsRenamed({"source": "src", "target": "dst"}))
