"""The shareable report: one file that loads nothing, made only from masked aggregates."""

import shlex
from dataclasses import dataclass, field
from functools import cache

from jinja2 import Environment, PackageLoader, StrictUndefined

from phenospark.report import charts
from phenospark.report.graph_picture import graph_picture, weight_words
from phenospark.report.masked import Row
from phenospark.report.masked.accuracy import Accuracy
from phenospark.report.masked.cohorts import Cohort
from phenospark.report.masked.graphs import Graph
from phenospark.report.masked.links import Links
from phenospark.report.masked.records import Check, Round, Size, Step
from phenospark.report.masking import SMALL, Rate, share

METHOD_WORDS = {
    "calibrated": "the name and other evidence",
    "paper": "spreading activation",
    "any_mention": "any mention of the name",
    "seed_or_subtype": "the name, affirmed",
    "rule_of_two": "the name, affirmed in two notes",
    "phenorm": "PheNorm",
    "map": "MAP",
}


@dataclass(frozen=True)
class CohortView:
    """All that the page shows when one cohort is chosen."""

    cohort: Cohort
    graph: Graph
    accuracy: list[Accuracy]
    sheet: dict[str, Rate]
    rounds: list[Round]
    is_behind: bool  # the ledger has verdicts that the model has not taken in
    checks: list[Check]
    sizes: list[Size]

    @property
    def gold(self) -> Accuracy | None:
        """The accuracy of the cohort's own method."""
        return self.accuracy[0] if self.accuracy else None

    @property
    def change(self) -> int | None:
        """Of its size, since the last run."""
        return self.sizes[-1].cohort.value - self.sizes[-2].cohort.value if self.sizes[1:] else None

    @property
    def change_words(self) -> str:
        if self.change is None:
            return "–"
        return f"{round(self.change, -1):+,}" if abs(self.change) > SMALL else "about the same"

    @property
    def list_item(self) -> Row:
        """Its row in the list of cohorts. A cell is its text, or that and a number to sort by."""
        one = self.cohort
        counts = [["–", -1] if n is None else [str(n), n.value] for n in (one.size, one.unnamed, one.possible)]
        rates = [[rate.words, rate.low or 0] if rate else ["–", -1] for rate in one.reviewed]
        cells = [one.name, *counts, *rates, [self.change_words, self.change or 0]]
        return {"id": one.name, "cells": cells, "words": " ".join([one.name, *self.graph.seeds])}


@dataclass(frozen=True)
class Cohorts:
    views: list[CohortView]
    method: str
    has_probabilities: bool
    counts_every_mention: bool
    as_of: str | None
    unassessed: list[str]  # the reasons for leaving a patient out that the input never marks
    checks: list[Check]
    studies: dict[str, list[Step]]


@dataclass(frozen=True)
class Report:
    run: str
    cohorts: Cohorts | None = None
    links: Links | None = None
    cautions: list[str] = field(default_factory=list)


@cache
def templates() -> Environment:
    found = Environment(
        loader=PackageLoader("phenospark.report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
    found.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    found.globals |= {"charts": charts, "graph_picture": graph_picture, "share": share, "weight_words": weight_words}
    found.filters["quoted"] = shlex.quote
    found.filters["in_words"] = lambda method: METHOD_WORDS.get(method, method)
    found.filters["hundredths"] = lambda value: None if value is None else f"{value:.2f}"
    return found


def report_page(report: Report) -> str:
    return templates().get_template("report.html").render(vars(report))
