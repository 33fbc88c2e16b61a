"""The inputs that an earlier release misread, with the readings that their own README gives."""

from datetime import date

import pytest

from phenospark.errors import InputError
from tests.helpers import read, source

pytestmark = pytest.mark.shared
DIABETES, HYPERTENSION, ASTHMA, CANCER = "C0011849", "C0020538", "C0004096", "C0006142"
RIGHT = {
    "ctakes_table.csv": [
        {"cui": ASTHMA, "negated": False, "certainty": "low"},
        {"cui": CANCER, "experiencer": "family", "temporality": "past"},
        {"cui": DIABETES, "negated": False, "certainty": None},
        {"cui": HYPERTENSION, "negated": True},
    ],
    "note_nlp_modifiers.csv": [{"cui": "13", "certainty": "hypothetical"}, {"cui": "15", "negated": False}],
    "note_nlp_words.csv": [{"cui": "12", "certainty": None}, {"cui": "14", "experiencer": "other"}],
    "several_ids.csv": [{"cui": cui} for cui in (ASTHMA, CANCER, DIABETES, HYPERTENSION)],
    "float_ids.csv": [{"patient_id": "101"}] * 2,
    "dotted_date.csv": [{"note_date": date(2024, 3, 4)}],
    "short_year.csv": [{"note_date": date(1968, 12, 25)}],
    "system_dates.csv": [{"note_date": date(2024, 5, 6)}] * 3,
    "zero_scores.csv": [{"score": 0}, {"score": 0.8}],
    "ytex.xmi": [{"cui": ASTHMA}],
    "emoji.xmi": [{"cui": ASTHMA}],
    "medcat.json": [{"cui": DIABETES, "negated": False, "certainty": None}, {"cui": HYPERTENSION, "certainty": "low"}],
    "windows_1252.csv": [{"name": "Ménière's disease"}],
    "excel_unicode.txt": [{"name": "Ménière's disease"}],
}


def mentions_in(*paths):
    mentions, [] = read(*(source(path.read_bytes(), str(path)) for path in paths), date_order="mdy")
    return sorted(mentions, key=lambda mention: mention["cui"])


@pytest.mark.parametrize("name", RIGHT)
def test_the_right_reading(shared, name):
    pairs = zip(mentions_in(shared / "cases" / name), RIGHT[name], strict=True)
    assert [{column: mention[column] for column in right} for mention, right in pairs] == RIGHT[name]


def test_unread_context_note_text_and_placeholders(shared):
    with pytest.raises(InputError, match="column neg_flag"):
        mentions_in(shared / "cases/unread_context.csv")
    [mention] = mentions_in(shared / "cases/note_text.csv")
    assert "cough" not in str(mention)
    assert len({one["note_id"] for one in mentions_in(*shared.glob("cases/placeholder_ids/7/*"))}) == 2
