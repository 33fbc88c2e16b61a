"""From a label-free model, verdicts and the user's aims to the published model. docs/review.md has the reasons."""

import json
from collections import Counter
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy import sparse
from scipy.special import expit, logit

from phenospark.arrays import flags, from_lists, grouped, strings, with_columns
from phenospark.config import CalibratedSettings
from phenospark.config.phenotypes import Aim
from phenospark.phenotyping.methods import METHODS
from phenospark.phenotyping.model import Model
from phenospark.phenotyping.refitting.panel import UNREAD
from phenospark.phenotyping.refitting.weights import Weights
from phenospark.review.estimates import STEP, Estimates, Patients
from phenospark.review.learning import Lesson, best_cutoff
from phenospark.tables.cohorts import FROM_REVIEW, PHENOTYPES
from phenospark.tables.counts import OTHER_CUTOFFS

MIN_CHARTS = 10  # fewer only label their own patients
POSSIBLE_BELOW = 1.0  # the cutoff, in log odds: about the doubt that a review leaves in a score
UNSET = dict.fromkeys(name for name, *_ in FROM_REVIEW)
Row = dict[str, Any]


def label_free(model: Model, names: list[str]) -> Model:
    """With these phenotypes as they were before any review or aim."""

    def restored(table: pa.Table, *columns: str) -> pa.Table:
        wanted = pc.is_in(table["phenotype"], strings(names))
        for name in columns:
            old = table[f"label_free_{name}"]
            now = {name: pc.if_else(wanted, pc.coalesce(old, table[name]), table[name])}
            table = with_columns(table, **now, **{f"label_free_{name}": pc.if_else(wanted, None, old)})
        return table

    chosen = set(names)
    fits = [
        fit | UNSET | json.loads(fit["label_free"] or "{}") if fit["phenotype"] in chosen else fit
        for fit in model.phenotypes.to_pylist()
    ]
    verdicts = model.verdicts.filter(~pc.field("phenotype").isin(strings(names)))
    nodes, edges = restored(model.nodes, "influence", "start_weight"), restored(model.edges, "weight")
    return replace(model, phenotypes=PHENOTYPES.from_rows(fits), nodes=nodes, edges=edges, verdicts=verdicts)


def refitted(model: Model, panel: pa.Table, verdicts: pa.Table, aims: dict[str, Row]) -> Model:
    """`aims` has the `aim` columns of each label-free phenotype that is to change. The panel points at `verdicts`."""
    rows, fits = dict(grouped(panel, "phenotype")), []
    for fit in model.phenotypes.to_pylist():
        name = fit["phenotype"]
        new = aims.get(name, {})
        if new.get("aim") == "cutoff":
            new = new | _with_cutoff(fit, float(logit(new["aim_value"])))
        if name in rows:
            model, learned = Refit(fit | new, rows[name], verdicts).applied_to(model)
            new = new | learned
        replaced = {column: fit[column] for column in new if column not in UNSET}
        fits.append(fit | new | ({"label_free": json.dumps(replaced)} if replaced else {}))
    return replace(model, phenotypes=PHENOTYPES.from_rows(fits))


def _with_cutoff(fit: Row, cutoff: float) -> Row:
    possible = fit["possible_cutoff"]
    return {"cutoff": cutoff, "possible_cutoff": None if possible is None else min(possible, cutoff)}


@dataclass(frozen=True)
class Refit:
    """Of one phenotype."""

    fit: Row
    panel: pa.Table
    verdicts: pa.Table

    def _column(self, name: str) -> np.ndarray:
        return self.panel[name].to_numpy()

    @cached_property
    def _read(self) -> np.ndarray:
        return self._column("entry") != UNREAD

    @cached_property
    def _charts(self) -> pa.Table:
        return self.verdicts.take(self._column("entry")[self._read])

    @cached_property
    def _drawn(self) -> np.ndarray:
        return flags(self._charts["chance"].is_valid())

    def applied_to(self, model: Model) -> tuple[Model, Row]:
        """The model with the new weights, and the new columns of `phenotypes`."""
        fit: Row = {"charts": len(self._charts), "drawn_charts": int(self._drawn.sum())}
        scores, held = np.array([self._column("sum")] * 2), self._column("held")
        learns = self.fit["method"] == "calibrated" and len(self._charts) >= MIN_CHARTS
        if learns:
            held = held & self._column("named")
            model, scores, learned = self._learned(model, held)
            fit |= learned
        if self._drawn.sum() >= MIN_CHARTS:
            fit |= self._estimated(self.fit | fit, scores, held)
        if learns and self.fit["possible_cutoff"] is not None:
            fit["possible_cutoff"] = (self.fit | fit)["cutoff"] - POSSIBLE_BELOW
        return model, fit

    def _learned(self, model: Model, held: np.ndarray) -> tuple[Model, np.ndarray, Row]:
        """Also gives the panel's new scores, in two rows: as they are, and with the charts' cross-validated."""
        weights, patients = Weights(model, self.fit["phenotype"]), self._column("patients")
        (nodes, starts), values = from_lists(self.panel["nodes"]), from_lists(self.panel["activation"])[0]
        activation = sparse.csr_array((values, nodes, starts), (len(self.panel), len(weights.nodes)))
        length = np.average(self._column("length"), weights=patients)
        terms = weights.terms(activation, self._column("length") - length)
        taught, usable = self._read & ~held, ~held[self._read]
        charts = self._column("sum")[taught], terms[taught], flags(self._charts["verdict"])[usable], self._drawn[usable]
        usual = np.average(expit(self._column("sum")), weights=patients)
        lesson = Lesson(*charts, weights.directions(), weights.lowest(), usual)
        changes = lesson.changes().round(4)
        scores = self._column("sum") + terms @ changes
        fit: Row = {
            "status": "refitted",
            "inference": "review",
            "intercept": self.fit["intercept"] + changes[-1] - changes[-2] * length,
            "length_weight": self.fit["length_weight"] + changes[-2],
        }
        # A cutoff that the user gave to `label` is a choice too.
        if self.fit["aim"] != "cutoff" and np.isclose(expit(self.fit["cutoff"]), CalibratedSettings().cutoff):
            fit["cutoff"] = best_cutoff(scores[~held], patients[~held])
        unseen = scores.copy()
        if self._drawn.sum() >= MIN_CHARTS:
            unseen[taught] = lesson.cross_validated()
        return weights.changed(changes), np.array([scores, unseen]), fit

    def _estimated(self, fit: Row, scores: np.ndarray, held: np.ndarray) -> Row:
        patients, margins, odds = self._column("patients"), np.where(held, -np.inf, scores - fit["cutoff"]), scores[1]
        if fit["method"] != "calibrated":  # its scores are no log odds: assume that a third of the cases are missed
            margins = np.where(margins > 0, 1.0, -1.0)
            share = np.average(margins[0] > 0, weights=patients)
            odds = np.where(margins[0] > 0, 1.0, logit(np.clip(share / 2, 1e-5, 0.3)))
        verdict, weight = np.full(len(odds), np.nan), np.zeros(len(odds))
        verdict[self._read] = flags(self._charts["verdict"])
        # Each round is a sample of its own, and counts by its size.
        rounds = self._charts["round"].to_numpy()
        sizes = Counter(rounds[self._drawn])
        weight[self._read] = np.nan_to_num([sizes[one] for one in rounds] / self._charts["chance"].to_numpy())
        estimates = Estimates(Patients(patients, margins[0], margins[1], odds, self._column("named"), verdict, weight))
        if fit["method"] != "calibrated":
            return estimates.columns()
        step, aimed = 0, Row()
        if fit["aim"] not in (None, "cutoff"):
            # No target lets in the patients who have no evidence at all, unless the review itself did.
            blank = np.diff(from_lists(self.panel["nodes"])[1]) == 0
            lowest = min(0, margins[0, blank & ~self._read].max(initial=-np.inf) + STEP)
            step, met = estimates.step_for(Aim(fit["aim"], fit["aim_value"]), lowest)
            aimed = _with_cutoff(fit, fit["cutoff"] + step * STEP) | {"aim_met": met}
        moves = np.array(OTHER_CUTOFFS) * METHODS["calibrated"].bin_width
        return estimates.columns(step) | estimates.by_cutoff(step, moves) | aimed
