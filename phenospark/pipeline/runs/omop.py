"""The cohorts as OMOP's COHORT table."""

import zlib
from collections.abc import Iterator, Sequence
from datetime import date
from typing import Any

import pyarrow as pa

from phenospark.arrays import per_value
from phenospark.config import Phenotype, Study
from phenospark.errors import InputError
from phenospark.phenotyping.model import Model
from phenospark.pipeline.runs.stored import Stored
from phenospark.tables.cohorts import COHORT
from phenospark.tables.nights import OMOP_COHORT


def cohort_ids(model: Model, defined: Sequence[Phenotype | Study]) -> dict[str, int]:
    """For each of the model's cohorts: the id that the user gave it, or else a hash of its name."""
    given = {one.name: one.cohort_id for one in defined if one.cohort_id is not None}
    ids = {name: given.get(name, zlib.crc32(name.encode()) >> 1) for name in model.cohort_names}
    if len(set(ids.values())) < len(ids):
        raise InputError("two cohorts have the same cohort_id: give each its own in the config")
    return ids


def omop_rows(facts: dict[str, Any], cohort: pa.Table) -> pa.Table:
    """Without the undated members: OMOP needs a start, and no date may be made up."""
    cohort = cohort.filter(cohort["first_qualified"].is_valid())
    if not len(cohort):
        return OMOP_COHORT.empty()
    columns = {
        "cohort_definition_id": per_value(cohort["phenotype"], facts["cohort_ids"].get, pa.int32()),
        "subject_id": cohort["patient_id"],
        "cohort_start_date": cohort["first_qualified"],
        "cohort_end_date": pa.repeat(date.fromisoformat(facts.get("as_of") or facts["day"]), len(cohort)),
    }
    return OMOP_COHORT.build(columns)


def undated_members(stored: Stored) -> Iterator[str]:
    if undated := stored.section.tables[COHORT.name].facts.get("undated"):
        yield f"{undated:,} members qualify only with an undated note, so they have no date and are not in omop_cohort."
