"""The patients table: each one's site, sex, age and period, from any table or from OMOP's PERSON as it stands."""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from phenospark.arrays import flags
from phenospark.config import InputSettings
from phenospark.errors import InputError
from phenospark.readers.cells import ids, values
from phenospark.readers.cells.words import Unusable, meanings, word
from phenospark.readers.files.layout import Layout
from phenospark.readers.files.sources import shown_path
from phenospark.readers.inputs import Inputs
from phenospark.readers.reader import Reader, read_tables
from phenospark.spark.kernels import Named, Tables
from phenospark.tables import conformed, schema_of

COLUMNS = {
    "patient_id": ["person_id", "patient"],
    "site": ["site_id", "hospital", "hospital_id", "facility", "care_site_id"],
    "sex": ["gender", "gender_concept_id"],
    "age": ["age_years"],
    "birth_year": ["year_of_birth", "birth_date", "date_of_birth", "dob", "birth_datetime"],
    "age_band": ["age_group"],
    "period": [],
}
PATIENTS = schema_of(
    "patient_id string, site string, sex string, age double, birth_year double, age_band string, period string"
)
SEXES = meanings(female="f, woman, 8532", male="m, man, 8507")  # the numbers are OMOP's concepts
OLDEST = 320  # de-identified extracts put those over 89 at about 300


def _sex(value: Any) -> str | None:
    return SEXES.get(word(value) or "", word(value))


def _age(value: Any) -> float | None:
    """A band such as 40-49 gives its first year, and so do `90+` and `> 89`."""
    if word(value) is None:
        return None
    found = re.fullmatch(r"[<>≤≥= ]*(\d+)([.,]\d+)? *(\+|[-–] *\d+)? *(y|yrs?|years?)?", value.lower())
    if not found or int(found[1]) > OLDEST:
        raise Unusable("column age: not a number of years")
    return float(found[1])


def _birth_year(value: Any) -> float | None:
    """From a year, or from a date in any order."""
    if word(value) is None:
        return None
    if not (found := re.search(r"(?<!\d)(?:18|19|20)\d\d(?=(?:\d{4})?(?!\d))", value)):
        raise Unusable("the date of birth has no year of four digits")
    return float(found[0])


READINGS: dict[str, Callable[[Any], Any]] = {"sex": _sex, "age": _age, "birth_year": _birth_year}


def patient_rows(raws: Tables) -> Named:
    for raw in filter(len, raws):
        if "problem" in raw.column_names:
            _refuse_any(raw, raw["problem"])
        if not (given := [name for name in PATIENTS.names[1:] if name in raw.column_names]):
            raise InputError(f"the patients table has none of the columns {', '.join(PATIENTS.names[1:])}")
        read = {"patient_id": ids.patient_ids(raw["patient_id"])}
        for name in given:
            read[name] = values.converted([ids.ids(raw[name])], READINGS.get(name, word), PATIENTS.field(name).type)
        for _, problems in read.values():
            _refuse_any(raw, problems)
        rows = conformed({name: column for name, (column, _) in read.items()}, PATIENTS)
        yield "patients", rows.filter(rows["patient_id"].is_valid())


def _refuse_any(raw: pa.Table, problems: pa.Array) -> None:
    if (wrong := flags(problems.is_valid())).any():
        row = int(wrong.argmax())
        line = f", line {raw['line'][row]}" if raw["line"][row].is_valid else ""
        raise InputError(f"{shown_path(raw['file'][row].as_py(), False)}{line}: {problems[row]}")


def patients_layout(settings: InputSettings) -> Layout:
    own = [settings.columns["patient_id"]] if "patient_id" in settings.columns else []
    return Layout(COLUMNS | {"patient_id": own + COLUMNS["patient_id"]}, ["patient_id"])


@contextmanager
def read_patients(inputs: Inputs, settings: InputSettings) -> Iterator[DataFrame]:
    """A row for each patient. One who is listed at two sites is compared with others who are listed at those two."""
    layout = patients_layout(settings)
    parse = partial(read_tables, layout=layout, encoding=settings.encoding)
    with inputs.read(Reader(layout, patient_rows, {"patients": PATIENTS}, parse)) as read:
        sites = F.expr("nullif(array_join(sort_array(collect_set(site)), '|'), '') as site")
        lowest = (F.min(name).alias(name) for name in PATIENTS.names[2:])
        yield read.persist(read["patients"].groupBy("patient_id").agg(sites, *lowest))
