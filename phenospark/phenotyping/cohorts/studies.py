"""Study cohorts. A patient's own row of `scores` decides, so a night need only look at those whom it rescores."""

import json
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import asdict, replace

import numpy as np
import pyarrow as pa

from phenospark.arrays import strings
from phenospark.config import ControlSettings, Study, Timing
from phenospark.errors import InputError
from phenospark.phenotyping.cohorts.status import Status, as_dates, with_min_notes
from phenospark.phenotyping.model import Model
from phenospark.tables.cohorts import COHORT, TALLIES
from phenospark.tables.counts import Profile, tally_counts
from phenospark.tables.studies import STUDIES, STUDY_ATTRITION

MAX_STUDIES = 1000
STEP = "study_step"  # the measure of `tallies` that counts who is left after each step


def check_studies(studies: Sequence[Study], names: Sequence[str]) -> None:
    """`names` are the phenotypes'."""
    if len(studies) > MAX_STUDIES:
        raise InputError(f"give at most {MAX_STUDIES:,} studies")
    known, uses = set(names), Counter([*names, *(study.name for study in studies)])
    for study in studies:
        if unknown := [name for name in study.phenotypes if name not in known]:
            raise InputError(f"study {study.name}: there is no phenotype {unknown[0]}, only {', '.join(names[:20])}")
        if uses[study.name] > 1:
            raise InputError(f"study {study.name} has the name of a phenotype or of another study")


def definitions(studies: Sequence[Study], controls: ControlSettings, profile: Profile) -> pa.Table:
    """The `studies` table."""
    rows = []
    for study in studies:
        if profile["note_date", None] == profile["total", "notes"] and (study.timing or study.cases != "all"):
            raise InputError(f"study {study.name} compares days, and no note has a date")
        limits = with_min_notes(controls, profile) if study.controls_for else ControlSettings()
        criteria = asdict(study) | {"cohort_id": None}  # which changes no member
        rows.append({"phenotype": study.name, "definition": json.dumps([criteria, asdict(limits)])})
    return STUDIES.from_rows(rows)


def with_studies(model: Model, studies: Sequence[Study], controls: ControlSettings, profile: Profile) -> Model:
    check_studies(studies, model.names.to_pylist())
    return replace(model, studies=definitions(studies, controls, profile))


def study_reasons(before: Model, after: Model, reasons: dict[str, str]) -> dict[str, str]:
    """Why each study may have other members: it was edited, or one of its phenotypes has one of these reasons."""
    old, new = _by_name(before.studies), _by_name(after.studies)
    found = dict.fromkeys(old.keys() - new.keys(), "phenotype removed")
    for study, _ in studies_of(after):
        inherited = [reasons[name] for name in study.phenotypes if name in reasons]
        if study.name not in old:
            found[study.name] = "new phenotype"
        elif old[study.name] != new[study.name]:
            found[study.name] = "study changed"
        elif inherited:
            found[study.name] = inherited[-1]
    return found


def _by_name(studies: pa.Table) -> dict[str, str]:
    return {row["phenotype"]: row["definition"] for row in studies.to_pylist()}


def studies_of(model: Model) -> Iterator[tuple[Study, ControlSettings]]:
    for study, controls in map(json.loads, model.studies["definition"].to_pylist()):
        yield Study(**study | {"timing": [Timing(**one) for one in study["timing"]]}), ControlSettings(**controls)


def study_rows(status: Status) -> Iterator[pa.Table]:
    """Rows of `cohort`."""
    for study, controls in studies_of(status.model):
        members = np.all([meets for _, meets in _criteria(study, controls, status)], axis=0)
        columns = {
            "patient_id": status.rows["patient_id"],
            "first_qualified": as_dates(_entry(study, controls, status)),
        }
        yield COHORT.build(columns | {"phenotype": pa.repeat(study.name, len(members))}).filter(members)


def study_tallies(status: Status) -> Iterator[pa.Table]:
    for study, controls in studies_of(status.model):
        left = np.logical_and.accumulate([meets for _, meets in _criteria(study, controls, status)]).sum(axis=1)
        columns = {"phenotype": pa.repeat(study.name, len(left)), "measure": pa.repeat(STEP, len(left))}
        yield TALLIES.build(columns | {"value": strings(map(str, range(len(left)))), "count": left})


def attrition(model: Model, tallies: pa.Table) -> pa.Table:
    """The `study_attrition` table."""
    counts, rows = tally_counts(tallies), []
    for study, controls in studies_of(model):
        criteria = [text for text, _ in _criteria(study, controls, Status.of_nobody(model))]
        left = [round(counts[study.name, STEP].get(str(step), 0)) for step in range(len(criteria))]
        for step, criterion in enumerate(criteria):
            numbers = {"patients": left[step], "removed": left[max(step - 1, 0)] - left[step]}
            rows.append({"phenotype": study.name, "step": step, "criterion": criterion} | numbers)
    return STUDY_ATTRITION.from_rows(rows)


def _criteria(study: Study, controls: ControlSettings, status: Status) -> Iterator[tuple[str, np.ndarray]]:
    """Each in words, with a flag per patient. An unknown day is NaN, which fails every comparison."""
    place = status.model.places
    yield "has a record", np.ones(len(status.rows), bool)
    for name in study.required:
        yield f"has {name}", status.is_case[:, place[name]]
    if study.any_of:
        has_any = np.any([status.is_case[:, place[name]] for name in study.any_of], axis=0)
        yield f"has {' or '.join(study.any_of)}", has_any
    for name in study.none_of:
        yield f"does not have {name}", ~status.is_case[:, place[name]]
    for name in study.controls_for:
        yield f"does not have {name}", ~status.is_case[:, place[name]]
        yield f"has no evidence of {name}, and is not possible", status.is_clear[:, place[name]]
    if study.controls_for:
        days = f" over {controls.min_record_days} days" if controls.min_record_days else ""
        yield f"has {controls.min_notes} or more notes{days}", status.has_enough_record(controls)
    for one in study.timing:
        gap = status.first_qualified[:, place[one.other]] - status.first_qualified[:, place[one.phenotype]]
        yield f"has dates for {one.phenotype} and {one.other}", ~np.isnan(gap)
        if one.before:
            yield f"{one.phenotype} first qualified before {one.other}", gap > 0
        if one.within_days is not None:
            yield f"{one.phenotype} within {one.within_days} days of {one.other}", abs(gap) <= one.within_days
    if study.cases != "all":
        prior, needed = _entry(study, controls, status) - status.days("first_note"), study.prior_record_days
        yield "has a date of qualifying", ~np.isnan(prior)
        if study.cases == "new":
            yield f"new: {needed} or more days of prior record", prior >= needed
        else:
            yield f"existing: under {needed} days of prior record", prior < needed


def _entry(study: Study, controls: ControlSettings, status: Status) -> np.ndarray:
    """The day by which a patient had all that the study asks for. For mere controls, that is the days of record."""
    days, place = status.first_qualified, status.model.places
    needed = [days[:, place[name]] for name in study.required]
    if study.any_of:
        needed.append(np.fmin.reduce([days[:, place[name]] for name in study.any_of]))
    return np.max(needed, axis=0) if needed else status.days("first_note") + controls.min_record_days
