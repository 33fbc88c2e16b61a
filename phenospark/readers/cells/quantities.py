"""Numbers as laboratories write them: `5,1`, `<0.01`, `1,200 mg/dL`, and ranges such as `3.5-5.1`."""

import re
import unicodedata
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from phenospark.arrays import factorize, plain
from phenospark.readers.cells.values import text

NUMBER = r"[-+]?[\d.,]*\d(?:[eE][-+]?\d+)?"
QUANTITY = re.compile(rf"([<>≤≥]?=?)\s*({NUMBER})\s*(?:[%a-zA-Zμ].*|\s10[*^].*)?")
RANGE = re.compile(rf"[\[(]?\s*({NUMBER})\s*(?:-|–|to)\s*({NUMBER}).*")
WITH_POINT = re.compile(r"[-+]?([1-9]\d{0,2}(,\d{3})+|\d*)(\.\d+)?([eE].*)?")
WITH_COMMA = re.compile(r"[-+]?([1-9]\d{0,2}(\.\d{3})+|\d*)(,\d+)?([eE].*)?")
# What a number shows of its file's decimal sign.
POINT, COMMA, UNCLEAR_COMMA = 1, 2, 4


class Quantities(NamedTuple):
    """`<5` is the number just under 5, or anything lower."""

    numbers: np.ndarray  # two rows: if the decimal sign is a point, and if it is a comma. They differ for 1,200
    side: np.ndarray  # -1 where it may be lower, and 1 where it may be higher
    shows: np.ndarray  # POINT, COMMA, UNCLEAR_COMMA or 0

    @classmethod
    def of(cls, column: pa.Array) -> "Quantities":
        column = plain(column)
        if pa.types.is_float64(column.type) or pa.types.is_integer(column.type):
            numbers = column.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)
            return cls(np.stack([numbers, numbers]), *np.zeros((2, len(column)), int))
        codes, rows = factorize([column])  # through text, so that 5.1 is one number as a decimal and as a float
        read = np.array([_read(one) for one in text(column.take(rows)).to_pylist()]).reshape(-1, 4).T.take(codes, 1)
        if pa.types.is_floating(column.type) or pa.types.is_decimal(column.type):
            read[1], read[3] = read[0], 0
        return cls(read[:2], *read[2:].astype(int))

    def otherwise(self, other: "Quantities") -> "Quantities":
        """With the other's in each row that has no number."""
        empty = np.isnan(self.numbers[0])
        return Quantities(*(np.where(empty, theirs, own) for theirs, own in zip(other, self, strict=True)))

    def with_operators(self, operators: pa.Array) -> "Quantities":
        """From a column that holds the `<` of `<5`."""
        codes, rows = factorize([operators])
        signs = [_sides(sign or "") for sign in text(operators.take(rows)).to_pylist()]
        side, beyond = np.array(signs).reshape(-1, 2).T.take(codes, 1)
        return self._replace(numbers=_next(self.numbers, beyond), side=np.where(side, side, self.side))


def range_ends(written: str | None) -> tuple[str | None, str | None]:
    """From `3.5-5.1`, `<200` or `>=60`."""
    written = _tidy(written)
    if found := RANGE.fullmatch(written):
        return found[1], found[2]
    side, _ = _sides(written)
    return written if side > 0 else None, written if side < 0 else None


def _tidy(written: str | None) -> str:
    normal = unicodedata.normalize("NFKC", written or "").replace("\u2212", "-")
    return re.sub(r"(?<=\d)[ '](?=\d{3}\b)", "", normal)


def _sides(sign: str) -> tuple[int, int]:
    """The side, and the side again unless the number itself is included."""
    side = sign.startswith((">", "≥")) - sign.startswith(("<", "≤"))
    return side, side * (sign in ("<", ">"))


def _next(numbers: np.ndarray, side: np.ndarray | int) -> np.ndarray:
    """The nearest float on that side, or the number itself for a side of 0."""
    return np.where(side, np.nextafter(numbers, np.copysign(np.inf, side)), numbers)


def _read(written: str | None) -> tuple[float, float, int, int]:
    """One row of Quantities: the number with either decimal sign, its side, and what it shows."""
    found = QUANTITY.fullmatch(_tidy(written))
    if not found:
        return np.nan, np.nan, 0, 0
    sign, number = found.groups()
    with_point = float(number.replace(",", "")) if WITH_POINT.fullmatch(number) else None
    with_comma = float(number.replace(".", "").replace(",", ".")) if WITH_COMMA.fullmatch(number) else None
    if with_point is not None and with_comma is not None:
        numbers, shows = [with_point, with_comma], UNCLEAR_COMMA if "," in number else 0
    elif with_point is not None:
        numbers, shows = [with_point, with_point], POINT
    elif with_comma is not None:
        numbers, shows = [with_comma, with_comma], COMMA
    else:
        numbers, shows = [np.nan, np.nan], 0
    side, beyond = _sides(sign)
    by_point, by_comma = _next(np.array(numbers), beyond)
    return by_point, by_comma, side, shows
