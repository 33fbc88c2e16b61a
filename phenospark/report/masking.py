"""Figures that are safe to share. Each holds only what the page shows, so nothing made from one can give more away.

Hiding small counts is not enough: a total less its other parts gives them back, and so does a statistic of their table.
So every count is rounded, and every share, ratio, curve and order is worked out from rounded counts.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

SMALL = 10
FEWEST = 50  # patients behind a percentage
STEPS = (1, 2, 5, 10, 20)  # to which a percentage may be rounded
Z = 1.96  # for 95% intervals


class Count(NamedTuple):
    """The range that a count lies in: 0, 1 to 10, 11 to 14, or ten wide."""

    low: int
    high: int

    @classmethod
    def of(cls, exact: float) -> "Count":
        count = round(exact)
        if count == 0:
            return cls(0, 0)
        if count <= SMALL:
            return cls(1, SMALL)
        nearest = (count + 5) // 10 * 10
        return cls(max(nearest - 5, SMALL + 1), nearest + 4)

    @property
    def value(self) -> int:
        """The middle of the range, from which shares and ratios are worked out."""
        return (self.low + self.high + 1) // 2

    @property
    def is_many(self) -> bool:
        return self.low > SMALL

    @property
    def is_rounded(self) -> bool:
        """Whether it is shown as its nearest ten, and not as a range."""
        return self.low > SMALL + 1

    def __bool__(self) -> bool:
        return self.high > 0

    def __str__(self) -> str:
        if self.is_rounded or not self:
            return f"{self.value:,}"
        return f"{self.low}–{self.high}" if self.is_many else f"≤{SMALL}"


def parts(exact: Mapping[str, float], whole: Count) -> dict[str, Count] | None:
    """The parts of a whole, masked. None if they so nearly fill it that a small one could be narrowed down."""
    masked = {name: Count.of(count) for name, count in exact.items()}
    has_small = any(count and not count.is_many for count in masked.values())
    room = whole.high - sum(count.low for count in masked.values())
    return None if has_small and room < SMALL - 1 else masked


def share(part: Count, whole: Count) -> str | None:
    """A percentage in words. None if the counts are too small for one."""
    return f"{part.value / whole.value:.1%}" if part.is_many and whole.low >= FEWEST else None


@dataclass(frozen=True)
class Rate:
    """A percentage in words, and the ends of its 95% interval."""

    words: str
    low: int | None = None
    high: int | None = None

    def __str__(self) -> str:
        return self.words if self.low is None else f"{self.words} ({self.low}% to {self.high}%)"


class Rates(NamedTuple):
    """How good a cohort is. None stands for a rate that is unknown or withheld."""

    ppv: Rate | None = None
    sensitivity: Rate | None = None


def step_for(among: Count) -> int | None:
    """The fewest percentage points that cover ten of these patients."""
    return next((step for step in STEPS if step * among.value >= 100 * SMALL), None)


def estimate(among: Count, value: float | None, low: float | None = None, high: float | None = None) -> Rate | None:
    """A model's estimate of a rate among these patients, rounded until it says no more than a rounded count does."""
    step = step_for(among)
    if not step or value is None or not 0 <= value <= 1:
        return None
    percent = 100 * value
    if percent < step:
        words = f"under {step}%"
    elif percent > 100 - step:
        words = f"over {100 - step}%"
    else:
        words = f"{round(percent / step) * step}%"
    if low is None or high is None:
        return Rate(words)
    lowest, highest = math.floor(100 * low / step) * step, math.ceil(100 * high / step) * step
    return Rate(words, min(lowest, 100 - step), max(highest, step))


def ratio(part: Count, whole: Count) -> Rate | None:
    """The rate of one count in another, with Wilson's interval, widened by what the rounding hides."""
    if not part.is_many:
        return Rate("0%") if whole.is_many and not part else None
    least, most = part.low / whole.high, min(part.high / whole.low, 1)
    words = f"{part.value / whole.value:.0%}"
    if whole.value - part.value <= SMALL or whole.low < FEWEST:
        words = f"at least {math.floor(100 * least)}%"
    return Rate(words, math.floor(100 * _wilson(least, whole.low, -Z)), math.ceil(100 * _wilson(most, whole.low, Z)))


def _wilson(rate: float, size: int, z: float) -> float:
    spread = z * math.sqrt(rate * (1 - rate) / size + z**2 / 4 / size**2)
    return min((rate + z**2 / 2 / size + spread) / (1 + z**2 / size), 1)
