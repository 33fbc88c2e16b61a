"""Catalog tables as feeds. Delta and PostgreSQL are in tests/integration."""

from datetime import datetime

import pytest

from phenospark.errors import InputError
from phenospark.readers.table_parts import in_parts
from tests.helpers import config, exported, keyed, manifest, ok

COLUMNS = "patient_id string, note_id string, cui string, loaded timestamp"


def rows_read(store):
    return manifest(store)["sections"]["nightly"]["tables"]["rejects"]["facts"]["rows"]


def test_only_new_files_and_changed_days_are_read(spark, tmp_path):
    def add(table, day, *rows):
        given = [(patient, f"{table}{patient}", cui, datetime(2025, 1, day, 12)) for patient, cui in rows]
        spark.createDataFrame(given, COLUMNS).coalesce(1).write.saveAsTable(table, "parquet", "append")

    add("by_files", 1, ("a", "A"), ("b", "B"))
    add("loads", 1, ("c", "A"), ("d", "B"), ("d", "B"))
    add("loads", 2, ("e", "A"), ("f", "B"))
    add("more", 2, ("g", "A"))
    spark.sql("create view by_days as select * from loads")
    settings = config(tmp_path / "c.yaml", input={"sources": {"days": {"increasing_column": "Loaded"}}})
    job = ["nightly", "--mentions", "table:by_files", "--mentions", "days=table:by_days", "--config", settings]
    job += ["--mentions", "days=table:more"]
    job += ["--seed", "A", "--method", "any_mention", "--store", store := tmp_path / "s", "--as-of"]
    ok(*job, "2025-01-02")
    assert rows_read(store) == 8 and "already published" in ok(*job, "2025-01-02")

    add("by_files", 3, ("b", "A"))
    add("loads", 3, ("d", "B"), ("d", "B"))  # the rest of a note, which is no copy of its first part
    spark.sql("create or replace view by_days as select * from loads where patient_id != 'e'")  # a deleted row
    add("more", 1, ("h", "A"), ("h", "B"), ("h", "B"))  # late, and as many rows as the other table has for that day
    ok(*job, "2025-01-03", "--accept")
    assert rows_read(store) == 1 + 2 + 2 * (1 + 3)  # two of the days look alike in both tables, and are read from both
    assert keyed(exported(store, "labels"), "label") == {(one, "A"): one in "abcgh" for one in "abcdfgh"}
    assert keyed(exported(store, "scores"), "mentions", ["patient_id"])["d",] == 4
    assert [(row["source"], row["total"]) for row in exported(store, "feed_history")[-2:]] == [
        ("days", 10),
        ("source 1", 3),
    ]


@pytest.mark.parametrize("column", ["id", "cast(id as string)", "date_add(date'2020-01-01', int(id))"])
def test_a_part_is_a_range_of_any_kind_of_column(spark, column):
    def listed(condition):
        rows = f"select id, if(id = 7, null, {column}) as added from range(1500) where {condition}"
        spark.sql(f"create or replace temporary view ranges as {rows}")
        return in_parts(spark, "table:ranges", "added")

    before, after = listed("id < 1490 and id not in (7, 300)"), listed("true")
    changed = after.only({part.identity for part in after.listed} - {part.identity for part in before.listed})
    expected = {7, 300, *range(1490, 1500)} | (set(range(300, 310)) if column == "id" else set())
    assert {row.id for row in changed.rows([]).collect()} == expected
    assert in_parts(spark, "table:ranges", None) is None
    with pytest.raises(InputError, match="has no column absent"):
        in_parts(spark, "table:ranges", "absent")
