"""The shareable report, and the page for one patient. Both are one file, and load nothing."""

from functools import cache
from typing import Any

import pyarrow as pa
from jinja2 import Environment, PackageLoader, StrictUndefined

from phenospark.report import charts
from phenospark.report.masking import about, is_small, rounded

MAX_ASSOCIATIONS = 20_000
MAX_BARS = 25
Row = dict[str, Any]


@cache
def _templates() -> Environment:
    loader = PackageLoader("phenospark.report")
    return Environment(loader=loader, autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True)


def association_views(associations: pa.Table) -> list[Row]:
    """A statistic of a table with a small cell would give the cell away, so it is withheld with it."""

    def interval(row: Row, name: str, hidden: bool) -> list[float] | None:
        return (
            None if hidden or row[name] is None else [float(f"{row[name + end]:.3g}") for end in ("", "_low", "_high")]
        )

    views = []
    for row in associations.slice(0, MAX_ASSOCIATIONS).to_pylist():
        hidden = is_small(row["n11"], row["n10"], row["n01"], row["n00"])
        view = {name: row[name] for name in ("kind", "verdict", "dpi_verdict")} | {"path": row["path_names"]}
        view |= {name: row[f"{name}_name"] for name in ("source", "target", "mediator", "dpi_mediator")}
        view |= {name: interval(row, name, hidden) for name in ("mi", "prr", "ror", "ic")}
        view |= {
            name: interval(row, name, is_small(row["triangle_min_count"]))
            for name in ("source_mediator_mi", "mediator_target_mi")
        }
        left = None if hidden or row["excess_left"] is None else round(row["excess_left"], 2)
        views.append(view | {"together": about(row["n11"]), "together_key": rounded(row["n11"]), "left": left})
    return sorted(views, key=lambda view: (-(view["mi"] or [0])[0], view["source"], view["target"]))


def report_page(facts: Row, phenotypes: list[Row], associations: list[Row] | None) -> str:
    return _templates().get_template("report.html").render(facts, phenotypes=phenotypes, associations=associations)


def waterfall_page(patient: str, explained: list[Row]) -> str:
    def drawn(one: Row) -> Row:
        parts = [(part["name"] or part["cui"], part["contribution"]) for part in one["parts"]]
        rest = [(f"{len(parts) - MAX_BARS} more", sum(amount for _, amount in parts[MAX_BARS:]))] * (
            len(parts) > MAX_BARS
        )
        return one | {"chart": charts.waterfall(parts[:MAX_BARS] + rest, one["cutoff"])}

    return (
        _templates().get_template("patient.html").render(patient=patient, phenotypes=[drawn(one) for one in explained])
    )
