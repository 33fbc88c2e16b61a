"""What rows of `scores` say of their patients: who is a case and since when, and who could be a control."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pyarrow as pa

from phenospark.arrays import matrix_from_lists, whole
from phenospark.config import ControlSettings
from phenospark.errors import InputError
from phenospark.phenotyping.model import Model
from phenospark.tables.cohorts import SCORES
from phenospark.tables.counts import Profile


@dataclass(frozen=True)
class Status:
    """Its matrices are patients by phenotypes. Days are counted from 1970, and are NaN where unknown."""

    rows: pa.Table
    model: Model

    @classmethod
    def of_nobody(cls, model: Model) -> "Status":
        return cls(SCORES.empty(), model)

    @cached_property
    def scores(self) -> np.ndarray:
        return matrix_from_lists(self.rows["scores"]) if len(self.rows) else np.zeros((0, len(self.model.names)))

    @cached_property
    def details(self) -> tuple[np.ndarray, pa.Table]:
        """Each entry's place in a flattened matrix, in order, and a row for each."""
        patient, entries = self._listed("details")
        details = pa.Table.from_struct_array(entries)
        return patient * len(self.model.names) + details["position"].to_numpy() - 1, details

    def marks(self, column: str) -> tuple[np.ndarray, np.ndarray]:
        """The patients and phenotypes in a column that lists positions."""
        if column != "suspected" and not len(self.model.verdicts):  # scores from before any review may lack it
            return np.zeros(0, int), np.zeros(0, int)
        patient, entries = self._listed(column)
        return patient, entries.to_numpy() - 1

    def marked(self, column: str) -> np.ndarray:
        """The same as flags."""
        found = np.zeros(self.scores.shape, bool)
        found[self.marks(column)] = True
        return found

    def _listed(self, column: str) -> tuple[np.ndarray, pa.Array]:
        listed = whole(self.rows[column])
        return np.repeat(np.arange(len(self.rows)), listed.value_lengths().fill_null(0).to_numpy()), listed.flatten()

    @cached_property
    def is_case(self) -> np.ndarray:
        return self.model.is_case(self.scores)

    @cached_property
    def is_possible(self) -> np.ndarray:
        return (self.scores > self.model.column("possible_cutoff")) & ~self.is_case  # a null cutoff is NaN here

    @cached_property
    def is_clear(self) -> np.ndarray:
        return ~(self.is_case | self.is_possible | self.marked("suspected"))

    @cached_property
    def first_qualified(self) -> np.ndarray:
        days, (cells, details) = np.full(self.scores.shape, np.nan, np.float32), self.details
        days.flat[cells] = as_days(details["first_qualified"])
        days[~self.is_case] = np.nan
        return days

    def days(self, column: str) -> np.ndarray:
        return as_days(self.rows[column])

    def has_enough_record(self, controls: ControlSettings) -> np.ndarray:
        span = np.nan_to_num(self.days("last_note") - self.days("first_note"))
        return (self.rows["notes"].to_numpy() >= controls.min_notes) & (span >= controls.min_record_days)


def settled(controls: ControlSettings, profile: Profile) -> ControlSettings:
    """With a number for `min_notes`."""
    if controls.min_record_days and profile["note_date", None] == profile["total", "notes"]:
        raise InputError("controls.min_record_days counts days, and no note has a date")
    usual = 2 if profile["total", "notes"] >= 2 * profile["total", "patients"] else 1
    return replace(controls, min_notes=controls.min_notes or usual)


def as_days(dates: pa.ChunkedArray) -> np.ndarray:
    """With NaN for null."""
    return dates.cast(pa.int32()).cast(pa.float64()).to_numpy()


def as_dates(days: np.ndarray) -> pa.Array:
    return pa.array(np.nan_to_num(days).astype(np.int32), pa.date32(), mask=np.isnan(days))
