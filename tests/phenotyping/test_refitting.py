"""Rounds of review on synthetic patients, through the product's kernels."""

from dataclasses import replace
from functools import cache

import numpy as np
import pyarrow as pa
import pytest

from benchmarks.review import RATES, Review, Study, f1
from phenospark.arrays import strings, with_columns
from phenospark.phenotyping.graph import Node
from phenospark.phenotyping.model import Model
from phenospark.phenotyping.refitting import panel
from phenospark.phenotyping.refitting.refit import label_free, refitted
from phenospark.phenotyping.scoring.evidence import evidence_of
from phenospark.review.estimates import charts_wanted
from phenospark.tables.reviews import REVIEWED
from tests.phenotyping.scenarios import SEED, SUBTYPE, TREATMENT, Labelled, Patients


@cache
def study():
    """Seldom named and well treated, with one drug: without labels, its other users are only possible."""
    patients = Patients(4000, prevalence=0.15)
    patients.write(SEED, 0.2, 0.004)
    patients.write("subtype", 0.05)
    patients.write("drug", 0.5, 0.01)
    patients.write("tablet", 0.3, 0.005)
    known = {"subtype": SUBTYPE, "drug": TREATMENT, "tablet": Node("product", 2, "drug")}
    labelled = Labelled(patients, known)
    return Study(SEED, labelled.records, labelled.model, patients.case)


def taught(patients, verdicts, chance=None, aim=None):
    own = study()
    rows = [
        {"patient_id": own.records.patients[n].as_py(), "phenotype": SEED, "verdict": bool(verdict), "round": 1}
        | {"chance": chance, "mentions": 0, "naming_notes": 9}
        for n, verdict in zip(patients, verdicts, strict=True)
    ]
    model = replace(own.prior, verdicts=REVIEWED.from_rows(rows))
    return refitted(own.prior, panel.panel_rows([own.records], model), model.verdicts, {SEED: aim or {}})


def fit_of(model):
    return model.phenotypes.to_pylist()[0]


def test_two_rounds_find_the_treated_and_leave_a_graph_that_explains_the_scores():
    own, review = study(), Review(study(), 0)
    model = review.played()
    found = review.gains(model)
    best = f1(own.scores(own.prior)[:, 0] > np.quantile(own.scores(own.prior), 0.87), own.truth)
    assert found["before"] < 0.45 and found["after"] > best - 0.03 > 0.7

    edges = {row["src"]: row["weight"] for row in model.edges.to_pylist()}
    nodes = {row["cui"]: row for row in model.nodes.to_pylist()}
    assert nodes["tablet"]["influence"] == pytest.approx(edges["tablet"] * edges["drug"])
    assert nodes["drug"]["influence"] == pytest.approx(edges["drug"]) != nodes["drug"]["label_free_influence"]
    assert nodes["subtype"]["influence"] == pytest.approx(nodes["subtype"]["start_weight"] * edges["subtype"])
    parts = (
        pa.concat_tables(evidence_of(own.records, model)).group_by("patient_id").aggregate([("contribution", "sum")])
    )
    assert parts.sort_by("patient_id")["contribution_sum"].to_numpy() == pytest.approx(
        own.scores(model)[:, 0], abs=1e-5
    )
    assert label_free(Model.from_json(model.to_json()), [SEED]).to_json() == own.prior.to_json()


def test_intervals_cover_and_a_target_is_met_or_said_not_to_be():
    own, covered, reached = study(), [], []
    for seed in range(10):
        model = Review(own, seed, aim={"aim": "target_ppv", "aim_value": 0.85}).played()
        fit, truth = fit_of(model), own.rates(model)
        covered += [fit[f"{name}_low"] <= truth[name] <= fit[f"{name}_high"] for name in RATES]
        reached += [truth["ppv"] >= 0.8] * fit["aim_met"]
    assert np.mean(covered) >= 0.85 and len(reached) >= 5 and all(reached)

    # A quarter of the cases have no evidence at all.
    met = {
        value: Review(own, 0, aim={"aim": "target_sensitivity", "aim_value": value}).played() for value in (0.5, 0.99)
    }
    assert [fit_of(model)["aim_met"] for model in met.values()] == [True, False]
    assert own.rates(met[0.5])["sensitivity"] > 0.45 and own.labels(met[0.99]).mean() < 1


def test_charts_of_unknown_sampling_teach_but_give_no_estimate():
    own = study()
    picked = np.r_[np.flatnonzero(own.truth)[:60], np.flatnonzero(~own.truth)[:60]]
    model = taught(picked, own.truth[picked], aim={"aim": "target_ppv", "aim_value": 0.9})
    assert [fit_of(model)[name] for name in ("status", "ppv", "prevalence", "aim_met")] == [
        "refitted",
        None,
        None,
        None,
    ]
    assert f1(own.labels(model), own.truth) > f1(own.labels(own.prior), own.truth) + 0.05
    registry = np.flatnonzero(own.truth)[:300]  # which must not make everyone a case
    assert own.rates(taught(registry, np.ones(300)))["ppv"] > 0.8


def test_a_few_verdicts_change_no_weight_and_a_cutoff_is_kept():
    own = study()
    assert np.array_equal(own.scores(taught(range(9), np.ones(9), 0.1)), own.scores(own.prior))
    model = taught(range(200), own.truth[:200], 0.05, {"aim": "cutoff", "aim_value": 0.8})
    assert fit_of(model)["cutoff"] == pytest.approx(np.log(4))


def test_verdicts_that_are_noise_get_no_credit_for_being_fitted():
    """If half of all patients are cases at random, the PPV is a half whatever the model learns."""
    ppv = [
        fit_of(taught(range(n, n + 400), np.random.default_rng(n).random(400) < 0.5, 0.1))["ppv"]
        for n in range(0, 2000, 400)
    ]
    assert np.mean(ppv) == pytest.approx(0.5, abs=0.06)


def test_a_target_ppv_that_is_out_of_reach_lets_nobody_more_in():
    charts = range(60), np.arange(60) % 3 > 0, 0.1
    plain, aimed = (fit_of(taught(*charts, aim)) for aim in ({}, {"aim": "target_ppv", "aim_value": 0.95}))
    assert aimed["aim_met"] is False and aimed["cutoff"] >= plain["cutoff"]
    assert plain["ppv_by_cutoff"][3] == plain["ppv"] and (np.diff(plain["sensitivity_by_cutoff"]) <= 0).all()


def test_another_method_keeps_its_scores_and_gets_estimates():
    own = study()
    fits = with_columns(own.prior.phenotypes, method=strings(["seed_or_subtype"]))
    own = replace(own, prior=replace(own.prior, phenotypes=fits))
    model = Review(own, 0).played()
    fit, truth = fit_of(model), own.rates(model)
    assert np.array_equal(own.scores(model), own.scores(own.prior))
    assert all(fit[f"{name}_low"] <= truth[name] <= fit[f"{name}_high"] for name in RATES)


def test_the_panel_is_bounded_and_the_same_however_the_patients_are_split(monkeypatch):
    monkeypatch.setattr(panel, "BIN_PATIENTS", 20)
    records, number = study().records, np.arange(4000)
    whole, split = (
        panel.panel_rows([records.of_patients(number % parts == part) for part in range(parts)], study().prior)
        for parts in (1, 7)
    )
    assert whole.equals(split) and len(whole) <= 20 * 41
    assert whole["patients"].to_numpy().sum() == pytest.approx(4000)


def test_halving_a_width_takes_four_times_the_charts():
    widths = list(0.4 / np.sqrt(2.0 ** np.arange(8)))
    assert [charts_wanted(100, widths, width) for width in (0.5, 0.2, 0.1, 0.01)] == [0, 300, 1500, None]
