"""What a job says of how it read its input."""

import logging
from datetime import UTC, date, datetime
from shutil import copytree

import pytest

import phenospark
from phenospark.errors import InputError
from phenospark.readers.cells.joins import likely_cause
from tests.helpers import config, exported, ok, refused, write_csv
from tests.readers.writers import workbook


def test_the_summary_shows_each_mapping_and_each_join_that_matched_little(spark, tmp_path):
    rows = "".join(f"7,{note},201826,0,Ménière\n" for note in ("0011", "0012", "0013"))
    (mentions := tmp_path / "m.csv").write_text(f"person_id,note_id,concept_id,polarity,site\n{rows}", "cp850")
    (notes := tmp_path / "notes.xlsx").write_bytes(workbook({"A": [["note_id", "patient_id"], [11, 7]]}))
    knowledge = write_csv(tmp_path / "k.csv", [{"subject": "C0000001", "predicate": "isa", "object": "C0000002"}])
    settings = config(tmp_path / "c.yaml", input={"encoding": "cp850", "columns": {"name": "site"}, "notes": notes})
    job = ["ingest", "--mentions", mentions, "--knowledge", knowledge, "--config", settings, "--store", tmp_path / "s"]
    printed = ok(*job)
    for line in (
        "Columns of the mentions: person_id as patient_id, note_id, concept_id as cui, polarity, site as name\n",
        "Columns of the notes: note_id, patient_id\n",
        "Only 0 of the mentions' 3 notes are in the notes table. With 9 for a digit",
        "these ids look like 0099 and those like 99.",
        "No concept of the mentions is in the knowledge",
    ):
        assert line in printed
    assert exported(tmp_path / "s", "concepts")[0]["name"] == "Ménière"


def test_one_ambiguous_date_stops_the_run_and_its_folder_is_not_named(spark, tmp_path):
    write_csv(tmp_path / "in/patient_id=8675309/m.csv", [{"cui": "C1", "note_date": "01/02/2024", "patient_id": "1"}])
    write_csv(tmp_path / "in/m.csv", [{"cui": "C1", "patient_id": "2"}] * 99)
    message = refused("ingest", "--mentions", tmp_path / "in", "--store", tmp_path / "s")
    assert "patient_id=***/m.csv (whose full path" in message and "input.date_order" in message


def test_the_columns_of_a_dataframe_are_watched_and_shown_and_no_zone_moves_a_day(spark, caplog, monkeypatch):
    rows = [("1", "C1", datetime(2024, 5, 6, 23, 30, tzinfo=UTC), "absent")]
    frame = spark.createDataFrame(rows, "patient_id string, cui string, note_date timestamp, attr string")
    with pytest.raises(InputError, match="the DataFrame: column attr is not read, and by its values"):
        phenospark.read_mentions(frame)

    zones = spark._jvm.java.util.TimeZone
    usual = zones.getDefault(), spark.conf.get("spark.sql.session.timeZone")
    monkeypatch.setattr(logging.getLogger("phenospark"), "propagate", True)
    try:
        zones.setDefault(zones.getTimeZone("Pacific/Kiritimati"))
        spark.conf.set("spark.sql.session.timeZone", "Asia/Tokyo")
        [mention] = phenospark.read_mentions(frame, settings={"input": {"unused_columns": ["attr"]}}).collect()
    finally:
        zones.setDefault(usual[0])
        spark.conf.set("spark.sql.session.timeZone", usual[1])
    assert mention.note_date == date(2024, 5, 6)
    assert "patient_id, cui, note_date; not used: attr" in caplog.text


def test_gold_with_other_ids_says_how_they_differ(labelled, tmp_path):
    rows = [{"patient_id": f"{n}{m}", "phenotype": f"disease_{n}", "label": m % 2} for n in (1, 2, 3) for m in (1, 2)]
    job = ["evaluate", "--gold", write_csv(tmp_path / "gold.csv", rows), "--baselines", "any_mention"]
    assert "these ids look like 99 and those like A0000" in refused(*job, "--store", copytree(labelled, tmp_path / "s"))


def test_the_likely_cause_shows_forms_and_no_id():
    assert "like AAA-00999 and those like 999." in likely_cause(["MRN-00123", "MRN-00456", "x"], ["123", None])
    assert "another extract" in likely_cause(["123"], ["456"])
