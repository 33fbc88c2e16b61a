"""Whatever a file holds, it is read or refused. Any other exception would be reported as a fault of ours."""

import gzip
import io
import json
import re
from contextlib import suppress

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from phenospark.errors import InputError
from phenospark.readers.lists.gold import read_gold
from phenospark.readers.lists.opt_out import read_opt_out
from phenospark.readers.lists.seeds import read_seeds
from tests.helpers import read, source
from tests.readers import writers
from tests.readers.mentions.test_nlp_formats import TWO, WRITERS

COLUMNS = ["patient_id", "cui", "note_id", "note_date", "note_version", "score", "negated", "term_modifiers", "section"]
CSV = f"{','.join(COLUMNS)},other\n" + '7,C1,n,2024-05-06,1,0.5,no,"subject=family",plan,x\n' * 3
ROWS = pa.table({"patient_id": ["7", "8"], "cui": ["C1", "C2"], "other": ["x", "y"]})


FILES = {name: write(TWO).encode() for name, write in WRITERS.items()} | {
    "csv": CSV.encode(),
    "gzip": gzip.compress(CSV.encode()),
    "clamp": b"plan\twords\t1-5\tword\tCLAMP\tC0000001\td\td\tFalse\t\tNEG=[no]\n" * 2,
    **{f"plain {name}": write(ROWS) for name, write in writers.SAVED.items()},
    "xlsx": writers.workbook({"A": [["patient_id", "cui", "label"], [7, "C1", 1]]}),
}
SCRAPS = st.sampled_from(
    [b"", b"null", b"[]", b"{}", b"-1", b"1e999", b"\xff", b"\x00", b"\\ud800", *b'" | , < \n \r'.split(b" ")]
)
JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=3),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(["0", "cui", "value"]), inner),
    max_leaves=3,
)


@st.composite
def damaged(draw, content):
    """With a few words or signs replaced, and perhaps cut short."""
    pieces = re.findall(rb"\w+|\W", content)
    for _ in range(draw(st.integers(1, 3))):
        pieces[draw(st.integers(0, len(pieces) - 1))] = draw(SCRAPS | st.binary(max_size=3) | st.sampled_from(pieces))
    return b"".join(pieces[: draw(st.none() | st.integers(0, len(pieces)))])


@st.composite
def reshaped(draw, value):
    """With one part, at any depth, replaced by any JSON."""
    if not value or not isinstance(value, dict | list) or draw(st.integers(0, 9)) == 9:
        return draw(JSON)
    key = draw(st.sampled_from(list(value) if isinstance(value, dict) else range(len(value))))
    value = value.copy()
    value[key] = draw(reshaped(value[key]))
    return value


@pytest.mark.parametrize("name", FILES)
@given(data=st.data())
def test_damaged_mentions(name, data):
    with suppress(InputError):
        read(data.draw(damaged(FILES[name])))


@pytest.mark.parametrize("name", ["lite json", "metamap json", "medcat"])
@given(data=st.data())
def test_json_of_another_shape(name, data):
    value = json.loads(re.sub(r"metamap --JSONn|Processing.*", "", FILES[name].decode()))
    with suppress(InputError):
        read(json.dumps(data.draw(reshaped(value))))


@given(st.lists(st.text("0123456789-/.: TEMay+=,[]é٣²", max_size=14) | st.text(max_size=5), min_size=9, max_size=9))
def test_any_cell_gives_mentions_or_a_reject(cells):
    for column, cell in zip(COLUMNS, cells, strict=True):
        with suppress(InputError):
            assert any(read(json.dumps({"cui": "C1", column: cell})))


@pytest.mark.parametrize("column", COLUMNS)
@pytest.mark.parametrize(
    "values", [[b"\xff"], [True], [{"a": 1}], [[[1]]], [None], [1.5], pa.array([1], pa.time32("s")), [2**62]], ids=str
)
def test_a_column_of_any_type(column, values):
    pq.write_table(pa.table({"cui": ["C1"]} | {column: values}), content := io.BytesIO())
    assert any(read(content.getvalue()))


@given(damaged(b'patient_id,label,seed\n7,yes,"C1"\n8,0,C2\n') | damaged(FILES["xlsx"]) | damaged(FILES["gzip"]))
def test_damaged_lists(tmp_path, content):
    (path := tmp_path / "list").write_bytes(content)
    for read_it in (read_opt_out, read_seeds, lambda _: read_gold(source(content), ["a"])):
        with suppress(InputError):
            read_it(str(path))
