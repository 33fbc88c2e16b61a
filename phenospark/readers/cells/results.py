"""Whether a result is high or low, by its flag or against its range."""

from collections.abc import Mapping

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from phenospark.arrays import factorize, flags, per_value, plain, strings
from phenospark.readers.cells.conventions import Conventions
from phenospark.readers.cells.quantities import COMMA, POINT, UNCLEAR_COMMA, Quantities, range_ends
from phenospark.readers.cells.values import converted, problems_where, text
from phenospark.readers.cells.words import NO, YES, Unusable, meanings, word

HIGH, LOW, ABNORMAL = DIRECTIONS = ("high", "low", "abnormal")
NORMAL, UNJUDGED = "normal", "unjudged"
COLUMNS = {
    "value": ["result_value", "result", "lab_value", "value_as_string"],
    "value_as_number": ["numeric_value", "valuenum", "result_num"],
    "operator": ["comparator"],
    "range_low": ["ref_range_lower", "reference_low", "ref_low", "normal_low", "norm_range_low", "lower_limit"],
    "range_high": ["ref_range_upper", "reference_high", "ref_high", "normal_high", "norm_range_high", "upper_limit"],
    "reference_range": ["ref_range", "normal_range"],
    "abnormal_flag": ["abnormal", "is_abnormal", "abn_flag", "abn_ind", "result_flag"],
    "flag": ["interpretation"],  # which may be about anything, so a yes or a no in it is not understood
}
# HL7's letters among them. A positive result is above the test's cutoff.
WORDS = meanings(
    high="high, elevated, above normal, above high normal, critical high, critically high, panic high, very high, "
    "abnormal high, high critical, high panic, positive, pos, detected, reactive",
    low="low, decreased, below normal, below low normal, critical low, critically low, panic low, very low, "
    "abnormal low, low critical, low panic",
    abnormal="abnormal, abn, critical, panic, out of range",
    normal="normal, within normal limits, wnl, in range, negative, neg, not detected, nonreactive, non reactive",
)
FLAGS = WORDS | meanings(
    high="h, hh, hu, hi, ah, ch, >, ↑",
    low="l, ll, lu, lo, al, cl, <, ↓",
    abnormal="a, aa, ab, cr, *, !",
    normal="n, nl",
    unjudged="delta, ni, un, ot, in, inconclusive, indeterminate, equivocal, borderline",
)
YES_OR_NO = meanings(abnormal=YES, normal=NO)
TWO_WAYS = "column value: a number such as 1,200 may be 1.2 or 1200; save it without thousands separators"
Columns = Mapping[str, pa.Array]


def split_result(cui: str) -> tuple[str, str | None]:
    """The test's id and the direction, which is None for any other concept."""
    test, _, direction = cui.rpartition(":")
    return (test, direction) if test and direction in DIRECTIONS else (cui, None)


def split_results(cuis: pa.Array | pa.ChunkedArray) -> tuple[pa.Array, pa.Array]:
    """`split_result` for a whole column."""
    cuis = plain(cuis)
    tests, directions = pc.extract_regex(cuis, rf"(?s)^(?P<test>.+):(?P<direction>{'|'.join(DIRECTIONS)})$").flatten()
    return pc.coalesce(tests, cuis), directions


def judged(
    given: Columns, translations: Mapping[str | None, str], conventions: Conventions
) -> tuple[pa.Array, pa.Array]:
    """Each row's direction, NORMAL or UNJUDGED, and its problem. `given` has `file` and all of COLUMNS.

    A flag's direction comes first, then the range's, and then whatever else a flag or the value's own word says.
    """

    def flagged(strict: str | None, loose: str | None) -> str | None:
        flag, words = (loose, FLAGS) if strict is None else (strict, YES_OR_NO | FLAGS)
        key = translations.get(word(flag), flag or "")
        if (found := words.get(word(key) or key)) is None and word(key):
            raise Unusable(
                "column abnormal_flag: a word that is not understood (translate it in input.values.abnormal_flag, or "
                "list the column in input.unused_columns)"
            )
        return found

    said, problems = converted([text(given["abnormal_flag"]), text(given["flag"])], flagged, pa.string())
    said = pc.coalesce(said, per_value(text(given["value"]), lambda one: WORDS.get(word(one) or ""), pa.string()))
    directed = flags(pc.is_in(said, strings([HIGH, LOW])))
    outcomes, unclear = _against_range(given, ~directed, conventions)
    outside = pc.if_else(pc.not_equal(outcomes, NORMAL), outcomes, None)
    found = pc.if_else(directed, said, pc.coalesce(outside, said, outcomes, UNJUDGED))
    return found, pc.coalesce(problems, problems_where(unclear, TWO_WAYS))


def _against_range(given: Columns, wanted: np.ndarray, conventions: Conventions) -> tuple[pa.Array, np.ndarray]:
    """Null without a number or a range; and which wanted rows depend on a decimal sign that is unclear."""
    ends = per_value(text(given["reference_range"]), range_ends, pa.struct([("low", "string"), ("high", "string")]))
    value = Quantities.of(given["value_as_number"]).otherwise(Quantities.of(given["value"]))
    lows = Quantities.of(given["range_low"]).otherwise(Quantities.of(ends.field("low")))
    highs = Quantities.of(given["range_high"]).otherwise(Quantities.of(ends.field("high")))
    value = value.with_operators(given["operator"])
    number, low, high = value.numbers, lows.numbers, highs.numbers
    # Exports write 0 to 0 where there is no range.
    no_range = (np.isnan(low) & np.isnan(high)) | ((low == 0) & (high == 0)) | (low > high)
    is_high = (number > high) & (value.side >= 0)
    is_low = (number < low) & (value.side <= 0)
    # Places in the list of outcomes below, for either decimal sign.
    by_point, by_comma = np.select([np.isnan(number) | no_range, is_high, is_low], [0, 1, 2], 3)
    shows = value.shows | lows.shows | highs.shows
    has_commas, unclear = _decimal_signs(shows, given["file"], wanted & (by_point != by_comma), conventions)
    return strings([None, HIGH, LOW, NORMAL]).take(np.where(has_commas, by_comma, by_point)), unclear


def _decimal_signs(
    shows: np.ndarray, files: pa.Array, asked: np.ndarray, conventions: Conventions
) -> tuple[np.ndarray, np.ndarray]:
    """For the rows that are asked about: whether their file's is a comma, and whether it is unclear."""
    file, rows = factorize([files])
    has_commas, unclear = np.zeros((2, len(shows)), bool)
    names = files.take(rows).to_pylist()
    for sign in (POINT, COMMA):
        for number in np.unique(file[shows & sign > 0]):
            conventions.saw(f"decimal sign {sign} {names[number]}")
    for number in np.unique(file[asked]):
        own = asked & (file == number)
        comma, point = (conventions.shows(f"decimal sign {sign} {names[number]}") for sign in (COMMA, POINT))
        has_commas[own] = comma
        unclear[own] = comma == point and (comma or shows[own] & UNCLEAR_COMMA > 0)  # a lone 1.200 is 1.2
    return has_commas, unclear
