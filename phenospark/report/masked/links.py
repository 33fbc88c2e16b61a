"""The associated pairs, with their measures worked out again from rounded counts.

A pair's table is rebuilt from its rounded margins, which many pairs share. Rounding its four cells instead would show a
margin many times over, each time rounded differently, and so give it away.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from phenospark.config.associations import PHENOTYPE
from phenospark.report.masked import RARE, Row, Vocabulary
from phenospark.report.masking import SMALL, Count, share
from phenospark.tables.associations import ORDER

WIDE = 3  # an interval whose ends are this far apart may rest on a small cell within a stratum
CELLS = ("n11", "n10", "n01", "n00")
RATIOS = ("ror", "prr", "ic")
Measure = Callable[[np.ndarray], dict[str, np.ndarray]]  # from the four cells to RATIOS with their intervals, and `mi`


class Margins(NamedTuple):
    """Of a pair's two-by-two table."""

    both: Count
    source: Count
    target: Count
    units: Count

    @classmethod
    def of(cls, row: Row) -> "Margins":
        a, b, c, d = (row[name] for name in CELLS)
        return cls(*map(Count.of, (a, a + b, a + c, a + b + c + d)))

    @property
    def cells(self) -> list[int]:
        return _cells(self.both.value, self.source.value, self.target.value, self.units.value)

    @property
    def weakest(self) -> list[int]:
        """The cells of the weakest link that would be rounded to these margins."""
        return _cells(self.both.low, self.source.high, self.target.high, self.units.low)

    @property
    def strongest(self) -> list[int]:
        return _cells(self.both.high, self.source.low, self.target.low, self.units.high)


def _cells(both: int, source: int, target: int, units: int) -> list[int]:
    return [both, source - both, target - both, units - source - target + both]


@dataclass(frozen=True)
class Links:
    pairs: list[Row]  # as the page's script reads them
    unit: str
    units: Count
    left_out: Count  # pairs of a rare concept
    is_cut: bool


def masked_links(table: pa.Table, facts: Row, vocabulary: Vocabulary, measure: Measure, is_cut: bool) -> Links:
    unit = "notes" if facts["method"] == "paper" else "patients"

    def is_common(row: Row, margins: Margins) -> bool:
        named = unit == "patients" or {row["source"], row["target"]} <= vocabulary.names.keys()
        return named and margins.source.is_many and margins.target.is_many

    every = [(row, Margins.of(row)) for row in table.to_pylist()]
    kept = [(row, margins) for row, margins in every if is_common(row, margins)]
    names = {row[end]: row[f"{end}_name"] or row[end] for row, _ in kept for end in ("source", "target")}
    names = vocabulary.names | names
    measured = _measured([margins for _, margins in kept], measure)
    pairs = []
    for (row, margins), measures in zip(kept, measured, strict=True):
        pair = _described(row, margins, names)
        if min(*margins.cells, *(row[name] for name in CELLS)) > SMALL:
            pair |= _strength(row, margins, measures)
        pairs.append(pair)
    return Links(sorted(pairs, key=_place), unit, Count.of(facts["units"]), Count.of(len(every) - len(kept)), is_cut)


def _measured(tables: list[Margins], measure: Measure) -> list[Row]:
    """Each table's measures. The intervals are widened by what the rounding hides, so that they hold the exact ones."""

    def measures_of(cells: list[list[int]]) -> dict[str, np.ndarray]:
        # The measures are shown only where no cell is small.
        return measure(np.array(cells, float).reshape(-1, 4).T.clip(min=SMALL + 1))

    columns = measures_of([one.cells for one in tables])
    weakest = measures_of([one.weakest for one in tables])
    strongest = measures_of([one.strongest for one in tables])
    for name in RATIOS:
        columns[f"{name}_low"] = np.minimum(columns[f"{name}_low"], weakest[f"{name}_low"])
        columns[f"{name}_high"] = np.maximum(columns[f"{name}_high"], strongest[f"{name}_high"])
    return pa.table(columns).to_pylist()


def _described(row: Row, margins: Margins, names: dict[str, str]) -> Row:
    def name_of(cui: str) -> str:
        kind, _, phenotype = cui.partition(":")
        return f"{phenotype} ({PHENOTYPE})" if kind == PHENOTYPE else names.get(cui, RARE)

    return {
        "id": f"{row['source']}|{row['target']}",
        "source": names[row["source"]],
        "target": names[row["target"]],
        "kind": row["kind"],
        "group": row["role"] or row["verdict"],
        "reason": row["role_reason"],
        "mediators": [name_of(cui) for cui in row["mediators"] or [row["mediator"]] if cui],
        "path": [name_of(cui) for cui in row["path"] or []],
        "both": [str(margins.both), margins.both.value],
        "with_source": str(margins.source),
    }


def _strength(row: Row, margins: Margins, measures: dict[str, float]) -> Row:
    """The measures of a table with no small cell. Those that rounded counts cannot give are cut to a figure or two."""
    _, _, target_only, neither = margins.cells
    found: Row = {name: _with_ends(measures, name) for name in RATIOS}
    found["mi"] = _figures(measures["mi"])
    found["shares"] = [share(margins.both, margins.source), f"{target_only / (target_only + neither):.1%}"]
    if row["adjusted_or"] is not None:
        digits = 1 if row["adjusted_or_high"] > WIDE * row["adjusted_or_low"] else 2
        found |= {"adjusted": _with_ends(row, "adjusted_or", digits), "among_mediator": row["among_mediator"]}
    elif row["excess_left"] is not None:  # from a release that had no adjusted odds ratio
        found["left"] = round(10 * min(max(row["excess_left"], 0), 1)) * 10
    elif row["source_mediator_mi"] is not None and row["triangle_min_count"] > SMALL:
        found["sides"] = [_figures(row[name]) for name in ("source_mediator_mi", "mediator_target_mi")]
    return found


def _figures(value: float, digits: int = 2) -> float:
    return float(f"{value:.{digits}g}")


def _with_ends(values: Row, name: str, digits: int = 2) -> list[float]:
    return [_figures(values[name + end], digits) for end in ("", "_low", "_high")]


def _place(pair: Row) -> tuple[int, float, str]:
    """A sort key: by group, then by the lower end of the odds ratio. An indirect link goes by the unadjusted one."""
    ends = pair.get("ror" if pair["group"] == "indirect" else "adjusted") or pair.get("ror") or [0, 0]
    return ORDER.index(pair["group"]), -ends[1], pair["id"]
