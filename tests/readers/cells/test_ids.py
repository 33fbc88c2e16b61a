import io
from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from phenospark.readers.cells import ids
from tests.helpers import read

SENTENCE = "Has had a dry cough since Monday, and sleeps badly."


@pytest.mark.parametrize(
    ("column", "expected"),
    [
        (pa.array(["101.0", "101", "007", "007.00", "1.5", "1.10", "1.2345678E7", '="007"']), None),
        (pa.array([101.0, 1.5, None, float("nan"), 123456789012345.0]), ["101", "1.5", None, None, "123456789012345"]),
        (pa.array([Decimal("101.00"), Decimal("1.50")]), ["101", "1.50"]),
    ],
)
def test_only_what_a_float_did_to_an_id_is_undone(column, expected):
    assert ids.ids(column).to_pylist() == (expected or ["101", "101", "007", "007", "1.5", "1.10", "12345678", "007"])


@pytest.mark.parametrize("column", [pa.array([2.0**60]), pa.array([123456789.0], pa.float32()), pa.array(["1E+11"])])
def test_an_id_that_was_rounded_is_rejected(column):
    assert "rounded" in ids.patient_ids(column)[1][0].as_py()


@pytest.mark.parametrize(
    ("cell", "expected"),
    [
        ("C0000001;C0000002", ["C0000001", "C0000002"]),
        ("C0000001 | c0000002 | C0000001", ["C0000001", "C0000002"]),
        ("C0000001 C0000002", ["C0000001", "C0000002"]),
        ("['C0000001', 'C0000002']", ["C0000001", "C0000002"]),
        ('[""C0000001""]', ["C0000001"]),
        ("{E11,I10}", ["E11", "I10"]),
        ("C0000001,SNOMEDCT_US[11, 12]", ["C0000001"]),
        ("Diabetes, type 2", ["Diabetes, type 2"]),
        ("250.0", ["250.0"]),
        ("201826.0", ["201826"]),
    ],
)
def test_each_concept_of_a_cell_is_a_mention(cell, expected):
    mentions, [] = read(f'cui,negated\n"{cell}",true\n')
    assert sorted((mention["cui"], mention["negated"]) for mention in mentions) == [(cui, True) for cui in expected]


def test_a_column_of_lists_of_concepts():
    pq.write_table(pa.table({"cui": [["C0000001", "C0000002"], []]}), content := io.BytesIO())
    mentions, [reject] = read(content.getvalue())
    assert ([mention["cui"] for mention in mentions], reject["line"]) == (["C0000001", "C0000002"], 2)


@pytest.mark.parametrize("column", ["patient_id", "note", "code", "section"])
def test_free_text_is_kept_in_no_column(column):
    row = {"patient_id": "1", "note": "n1", "code": "C1", "section": "plan"} | {column: f'"{SENTENCE} {SENTENCE}"'}
    mentions, rejects = read(f"{','.join(row)}\n{','.join(row.values())}\n", patient_from=None)
    assert len(mentions) == (column in ("note", "section"))
    assert all(f"column {column.replace('code', 'cui')}: free text" in reject["reason"] for reject in rejects)
    assert "cough" not in str([mentions, rejects])


def test_texts_still_tell_notes_apart_and_names_of_notes_stay():
    names = ["Progress Note 12", "/data/My Notes/seen on the ward today.txt", "2024-05-06 10:15"]
    found = ids.note_ids(pa.array([SENTENCE, "chest pain", SENTENCE, *names])).to_pylist()
    assert found[0] == found[2] != found[1]
    assert ([one[:5] for one in found[:2]], found[3:]) == (["text-", "text-"], names)


def test_a_placeholder_in_a_table_names_no_note():
    mentions, [] = read("note_id,cui\nUnknownDocument1,C1\n00000000.tx,C2\nn3,C3\n")
    assert {mention["cui"]: mention["note_id"] for mention in mentions} == {"C1": None, "C2": None, "C3": "n3"}
