import random

import numpy as np
import pyarrow as pa
import pytest

from phenospark import arrays

VALUES = [
    pa.array([None, True, False]),
    pa.array([None, 0.5, 1.5, -2.0]),
    pa.array([None, 0, 1, 2], pa.date32()),
    pa.array([None, "", *map(str, range(300))]),
    pa.nulls(1, pa.string()),
]


def random_column(rng, rows):
    """Of any type, with runs, and perhaps as a dictionary or as a slice of a longer column."""
    values, places = rng.choice(VALUES), []
    while len(places) < rows + 3:
        places += [rng.randrange(len(values))] * rng.choice([1, 1, 9])
    column = values.take(places)
    return (column.dictionary_encode() if rng.random() < 0.5 else column).slice(3, rows)


@pytest.mark.parametrize("factorize", [arrays.factorize, arrays.factorize_runs])
def test_rows_share_a_code_exactly_when_their_values_are_the_same(factorize):
    rng = random.Random(0)
    for _ in range(300):
        size = rng.choice([0, 1, 2, 50, 2000])
        columns = [random_column(rng, size) for _ in range(rng.randint(1, 4))]
        rows = list(zip(*(column.to_pylist() for column in columns), strict=True))
        codes, examples = factorize(columns)
        assert [rows[examples[code]] for code in codes] == rows
        assert len(examples) == len(set(rows))


def test_flags_are_false_for_null_in_any_slice():
    values = random.Random(0).choices([None, True, False], k=40)
    for start in range(41):
        assert arrays.flags(pa.array(values)[start:]).tolist() == [bool(value) for value in values[start:]]


@pytest.mark.parametrize("highest", [1, 30, 10**12])
def test_stable_order(highest):
    keys = np.random.default_rng(0).integers(0, highest, 200)
    assert arrays.stable_order(keys).tolist() == sorted(range(200), key=keys.__getitem__)


def test_gathered_closes_a_list_as_soon_as_it_is_heavy_enough():
    assert list(arrays.gathered([1, 2, 5, 1, 1, 1, 2], 3, int)) == [[1, 2], [5], [1, 1, 1], [2]]
    assert list(arrays.gathered([], 3, int)) == []
