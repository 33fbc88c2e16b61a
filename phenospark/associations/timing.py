"""Which came first, a drug or an event: counts among new users, and sequence symmetry."""

from typing import NamedTuple

import numpy as np
from scipy import special

from phenospark.associations.filters import CURRENT
from phenospark.associations.patient_index import PatientIndex
from phenospark.associations.units import UNDATED
from phenospark.config import AssociationSettings

ENOUGH_NEW_USERS = 10  # with the event too, for the order to be judged on them alone
CLEAR_ORDER = 0.05
NO_ASYMMETRY = 1.25  # under this sequence ratio, an order is put down to the calendar
MOSTLY = 2 / 3
# When an event began: earlier than the window, within it before the drug's start, on that day, after it, or later.
TOO_EARLY, BEFORE, SAME_DAY, AFTER, TOO_LATE = range(5)
SIDES = 5


class Timing(NamedTuple):
    """An array each, by drug and event. Only first mentions are compared, and only within the window."""

    drug_first: np.ndarray
    symptom_first: np.ndarray
    same_day: np.ndarray
    new_users: np.ndarray
    new_users_at_risk: np.ndarray  # without the event by the day that they started
    new_users_after: np.ndarray
    new_users_before: np.ndarray
    new_users_same_day: np.ndarray
    incident_after: np.ndarray  # new users to whom the event is new as well
    incident_before: np.ndarray
    chance_after: np.ndarray  # that such an event comes after the start, from the calendar alone

    def sequence_ratio(self, confidence: float) -> np.ndarray:
        """Hallas's ratio over its null-effect ratio, with the ends of Jeffreys' interval; NaN without a sequence."""
        after, before, tail = self.incident_after + 0.5, self.incident_before + 0.5, (1 - confidence) / 2
        low, high = (special.betaincinv(after, before, end) for end in (tail, 1 - tail))
        empty = 0.5 * (np.minimum(self.incident_after, self.incident_before) == 0)
        crude = (self.incident_after + empty) / (self.incident_before + empty)
        known = (after + before > 1) & (self.chance_after > 0) & (self.chance_after < 1)
        chance = np.where(known, self.chance_after, np.nan)
        return np.array([crude, low / (1 - low), high / (1 - high)]) * (1 - chance) / chance

    @property
    def by_new_users(self) -> np.ndarray:
        """When an old user began is unknown, so old users are counted only where new ones are too few."""
        return self.new_users_after + self.new_users_before + self.new_users_same_day >= ENOUGH_NEW_USERS

    @property
    def order(self) -> np.ndarray:
        """Patients in whom the event came after the drug, before it, and on its day."""
        new = self.new_users_after, self.new_users_before, self.new_users_same_day
        return np.where(self.by_new_users, new, (self.drug_first, self.symptom_first, self.same_day))

    @property
    def follows(self) -> np.ndarray:
        """Whether the event clearly tends to begin after the drug."""
        after, before, same_day = self.order
        ratio, low, _ = self.sequence_ratio(1 - CLEAR_ORDER)
        is_trend = (self.incident_after + self.incident_before >= ENOUGH_NEW_USERS) & (ratio < NO_ASYMMETRY)
        is_later = (_exceeds(after, before) & ~is_trend) | (low > 1)
        return is_later & (2 * after > np.maximum(before, same_day))

    @property
    def precedes(self) -> np.ndarray:
        """Whether the event clearly tends to be there by the drug's start.

        A record of one day says nothing, but a new user's complaint on the day of the prescription does.
        New users are picked for a late start, which alone puts events before it. So all the users must agree.
        """
        after, before, same_day = self.order
        at_start = self.by_new_users & (same_day > 2 * (after + before))
        is_earlier = _mostly(before, after) & _mostly(self.symptom_first, self.drug_first)
        return ~self.follows & (at_start | is_earlier)


def _mostly(one: np.ndarray, other: np.ndarray) -> np.ndarray:
    return _exceeds(one, other) & (one >= MOSTLY * (one + other))


def _exceeds(one: np.ndarray, other: np.ndarray) -> np.ndarray:
    """By the sign test."""
    return (one > other) & (special.betainc(np.maximum(one, 1), other + 1, 0.5) < CLEAR_ORDER)


class Onsets(NamedTuple):
    """Of one concept, in the patients in whom it has a date. Days count from the calendar's first."""

    patients: np.ndarray
    days: np.ndarray
    is_new: np.ndarray  # it is not of the past, and began after the washout
    new_days: np.ndarray


class Calendar:
    """Compares the days on which the concepts of an index began."""

    def __init__(self, index: PatientIndex, settings: AssociationSettings) -> None:
        self.index = index
        self.window = min(settings.window_days or UNDATED, UNDATED)
        self.washed_out = index.entered.astype(np.int32) + min(settings.washout_days, UNDATED)
        self.is_dated = index.entered.min() < UNDATED
        days = index.onsets.data >> 2
        self.first_day = int(days.min())
        self.day_count = int(days.max(initial=self.first_day, where=days < UNDATED)) - self.first_day + 1
        self._onsets: dict[int, Onsets] = {}

    def timing(self, drugs: np.ndarray, events: np.ndarray) -> Timing:
        pairs, pair_of = np.unique(np.c_[drugs, events], axis=0, return_inverse=True)
        # By side: users who are not new, new users to whom the event is not new, and new users to whom it is.
        tallies = np.zeros((len(pairs), 3, SIDES), int)
        new_users, chance_after = np.zeros(len(pairs), int), np.zeros(len(pairs))
        limits = np.array([-self.window, 0, 1, self.window + 1], np.int32)
        place = np.full(self.index.patient_count, -1, np.int32)  # of each patient among the drug's users
        for column in np.unique(pairs[:, 0]) if self.is_dated else []:
            drug = self._onsets_of(column)
            place[drug.patients] = np.arange(len(drug.patients))
            started_before, started_after = self._starts_around(drug)
            for row in range(*np.searchsorted(pairs[:, 0], [column, column + 1])):
                event = self._onsets_of(pairs[row, 1])
                user = place.take(event.patients)
                shared = (user >= 0).nonzero()[0]
                user = user.take(shared)
                side = limits.searchsorted(event.days.take(shared) - drug.days.take(user), "right")
                newness = drug.is_new.take(user) * (1 + event.is_new.take(shared))
                tallies[row].flat = np.bincount(newness * SIDES + side, minlength=3 * SIDES)
                after, before = started_before.take(event.new_days).sum(), started_after.take(event.new_days).sum()
                new_users[row], chance_after[row] = len(drug.new_days), after / max(after + before, 1)
            place[drug.patients] = -1

        tallies, new_users = tallies[pair_of.ravel()], new_users[pair_of.ravel()]
        everyone, new, incident = tallies.sum(axis=1).T, tallies[:, 1:].sum(axis=1).T, tallies[:, 2].T
        return Timing(
            drug_first=everyone[AFTER],
            symptom_first=everyone[BEFORE],
            same_day=everyone[SAME_DAY],
            new_users=new_users,
            new_users_at_risk=new_users - new[:AFTER].sum(axis=0),
            new_users_after=new[AFTER],
            new_users_before=new[BEFORE],
            new_users_same_day=new[SAME_DAY],
            incident_after=incident[AFTER],
            incident_before=incident[BEFORE],
            chance_after=chance_after[pair_of.ravel()],
        )

    def _onsets_of(self, column: int) -> Onsets:
        """A mention of the past is put on the day before its note."""
        if column not in self._onsets:
            patients, _, onsets = self.index.recorded[column]
            is_dated = onsets < UNDATED << 2
            if not is_dated.all():
                patients, onsets = patients[is_dated], onsets[is_dated]
            days, is_current = onsets >> 2, onsets & CURRENT > 0
            is_new = is_current & (days >= self.washed_out.take(patients))
            days = days - self.first_day - ~is_current
            self._onsets[column] = Onsets(patients, days, is_new, days.compress(is_new))
        return self._onsets[column]

    def _starts_around(self, drug: Onsets) -> tuple[np.ndarray, np.ndarray]:
        """For each day, the new users who started within the window before it, and within the window after it."""
        window, days = min(self.window, self.day_count), self.day_count
        # so_far[day + window] is the number of starts before that day.
        so_far = np.bincount(drug.new_days + window + 1, minlength=days + 2 * window + 1).cumsum()
        return so_far[window : window + days] - so_far[:days], so_far[-days:] - so_far[window + 1 : window + 1 + days]
