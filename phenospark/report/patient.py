"""The page for one patient: each label and why, then the evidence over time. It is patient data."""

from collections import defaultdict
from datetime import date
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from phenospark.mentions.context import doubts
from phenospark.report.page import templates

MAX_LINES, MAX_REASONS = 15, 3
FAINT = 0.1  # of the way from the starting point to the cutoff: less is no reason worth giving
DOUBT_WORDS = {
    "family": "about a relative or someone else",
    "negated": "denied or ruled out",
    "uncertain": "only suspected or planned",
}
Row = dict[str, Any]


class Line(NamedTuple):
    """One concept's mentions of one kind."""

    name: str
    doubt: str  # why they are no evidence; else empty
    days: list[date]


def patient_page(patient: str, explained: list[Row], mentions: pa.Table, nodes: pa.Table) -> str:
    """`explained` are rows of `labels`, with the `cutoff`, `parts`, why `excluded`, and `first_qualified`."""
    reasons = doubts(mentions)
    doubt = np.select(list(reasons.values()), list(reasons), "")
    rows = mentions.append_column("doubt", pa.array(doubt)).to_pylist()
    anchors = defaultdict(set)
    for node in nodes.filter(pc.field("role").isin(["seed", "subtype"])).select(["phenotype", "cui"]).to_pylist():
        anchors[node["phenotype"]].add(node["cui"])
    days = sorted({row["note_date"] for row in rows} - {None})
    labels = [one | _evidence(one, rows, anchors[one["phenotype"]]) | _score_parts(one) for one in explained]
    page = templates().get_template("patient.html")
    return page.render(patient=patient, labels=labels, days=days, doubts=DOUBT_WORDS)


def own_probability(label: Row) -> float | None:
    """The model's probability. None for a reviewed patient, whose score the verdict has moved."""
    return None if label["basis"] == "reviewed" else label["probability"]


def _evidence(label: Row, mentions: list[Row], anchors: set[str]) -> Row:
    """The main reasons for a label, and a line in time for each concept that matters. `anchors` name the disease."""
    start, *parts = label["parts"]
    least = FAINT * abs(label["cutoff"] - start["contribution"])
    parts = [part for part in parts if part["cui"] in anchors or abs(part["contribution"]) >= least]
    names = {part["cui"]: part["name"] or part["cui"] for part in parts}
    raising = [part["cui"] for part in parts if part["contribution"] > 0]

    shown = {*anchors, *list(names)[:MAX_LINES]}
    days = defaultdict(list)
    for row in mentions:
        if row["cui"] in shown:
            days[names.get(row["cui"]) or row["name"] or row["cui"], row["doubt"]].append(row["note_date"])
    lines = [Line(name, doubt, sorted(set(own) - {None})) for (name, doubt), own in days.items()]
    return {
        "naming": [names[cui] for cui in raising if cui in anchors][:MAX_REASONS],
        "signs": [names[cui] for cui in raising if cui not in anchors][:MAX_REASONS],
        "lines": sorted(lines, key=lambda line: (min(line.days, default=date.max), line.name)),
    }


def _score_parts(label: Row) -> Row:
    """Each part with its title and the running total before it, and the scale on which they are drawn."""
    parts, totals = [], [0.0]
    for part in label["parts"]:
        parts.append(part | {"title": _title(part), "before": totals[-1]})
        totals.append(totals[-1] + part["contribution"])
    return {"parts": parts, "lowest": min(totals), "highest": max(totals), "chance": own_probability(label)}


def _title(part: Row) -> str:
    if not part["cui"]:  # the starting point
        return part["name"].strip("()")
    return f"{part['name']} ({part['cui']})" if part["name"] else part["cui"]
