"""What has come, changed or gone in the source since the last good night, and reading just that."""

from dataclasses import dataclass, replace
from datetime import date

import pyarrow as pa
from pyspark.sql import DataFrame, Observation
from pyspark.sql import functions as F

from phenospark.mentions.clean import Cleaner
from phenospark.mentions.notes import note_digests
from phenospark.mentions.reading import Mentions, file_number, read_mentions, read_notes
from phenospark.pipeline.runs.cache import fingerprint
from phenospark.pipeline.runs.run import Run
from phenospark.pipeline.runs.stages import Feed, keep_codes, remarks_on
from phenospark.pipeline.runs.stored import Stored
from phenospark.readers.inputs import Inputs
from phenospark.readers.rejects import RowCounts
from phenospark.readers.table_parts import PART_MARK
from phenospark.spark.kernels import sized_for, to_spark, union
from phenospark.tables.inputs import NOTE_VERSIONS, REJECTS
from phenospark.tables.nights import FILES, NOTE_DIGESTS, OPT_OUT_MATCHES

MAX_SEGMENTS = 30
MAX_NEW_FILES = 1_000_000  # with more, every file is read
NOTE_ROWS = 20  # about the fewest mentions to a note, for sizing the steps after reading


@dataclass(frozen=True)
class Arrivals:
    as_of: date
    sources: list[str]
    everything: bool  # was read
    counts: RowCounts  # of the files that are new, or have more rejects than they had
    emptied: dict[str, int]  # files, by source


def feed_facts(feed: Feed) -> dict[str, str | None]:
    """Fingerprints, by which the next night tells what has changed."""
    return {"notes": feed.notes_key, "files": feed.mentions.fingerprint}


def unchanged(feed: Feed, last: Stored | None, *facts: str) -> bool:
    """Whether the stored notes were read as they would be tonight, and have lost no patient since; and these facts."""
    now = feed_facts(feed)
    return (
        last is not None
        and last.section.tables[NOTE_VERSIONS.name].key == _reading_key(feed)
        and all(now[fact] is not None and now[fact] == last.section.facts.get(fact) for fact in facts)
    )


def _reading_key(feed: Feed) -> str | None:
    return fingerprint(feed.reading_key, feed.crosswalks)


def read_new_files(run: Run, feed: Feed, last: Stored | None, as_of: date, everything: bool) -> Arrivals:
    """Keep `note_versions`, their codes, `rejects` and `files`."""
    inputs, private_names = feed.mentions, bool(feed.cleaner.settings.patient_from)
    with read_notes(feed.notes, feed.cleaner) as notes:
        corrected = notes is not None and _notes_corrected(run, notes, last)
        everything = everything or corrected or not inputs.fingerprint or not unchanged(feed, last)
        wanted = F.isnull("file") if unchanged(feed, last, "notes") else F.isnull("file") | F.col("waiting")
        with sized_for(run.spark, inputs.contents.files):
            files = _tonights_files(run, inputs, last)
            found = [] if everything else files.where(wanted).select("identity").limit(MAX_NEW_FILES).collect()
        everything = everything or len(found) == MAX_NEW_FILES
        chosen = inputs if everything else inputs.only({row.identity for row in found})
        rows = max(chosen.most_rows / NOTE_ROWS, inputs.contents.files, feed.notes.most_rows if feed.notes else 0)
        with sized_for(run.spark, rows), read_mentions(chosen, notes, feed.cleaner) as read:
            counts = RowCounts.of(read.counts, read.rejects, private_names)
            _keep_notes(run, read, counts, feed.cleaner, None if everything else last)
            files = _as_read(files.withColumn("read", F.lit(everything) | wanted), read, run.id, as_of)
            seen = Observation()
            run.keep(FILES, files.observe(seen, F.expr("count_if(not is_new)").alias("files")))
            if last and counts.rejects:
                judged = files.where("worse or is_new").selectExpr("path as file")
                own, rejects = (rows.join(judged, "file", "left_semi") for rows in (read.counts, read.rejects))
                counts = RowCounts.of(own, rejects, private_names)
            has_lost = last and seen.get["files"] < last.section.tables[FILES.name].rows
            emptied = _emptied(run, inputs, last) if last and has_lost else {}
    return Arrivals(as_of, [origin.label for origin in inputs.origins], everything, counts, emptied)


def _notes_corrected(run: Run, notes: DataFrame, last: Stored | None) -> bool:
    run.keep(NOTE_DIGESTS, note_digests(notes))
    if not last or not last.has(NOTE_DIGESTS):
        return True
    return not last.frame(NOTE_DIGESTS).join(run.frame(NOTE_DIGESTS), NOTE_DIGESTS.names, "left_anti").isEmpty()


def _tonights_files(run: Run, inputs: Inputs, last: Stored | None) -> DataFrame:
    """Each `path`, with its row of the last night's `files` if it is unchanged."""
    known = last.frame(FILES) if last else to_spark(run.spark, FILES.empty())
    files = inputs.identities(run.id).join(known.drop("place"), ["identity", "source"], "left")
    return files.localCheckpoint(eager=False)


def _keep_notes(run: Run, read: Mentions, counts: RowCounts, cleaner: Cleaner, last: Stored | None) -> None:
    if cleaner.opt_out.listed:
        matches = cleaner.findings.opted_out
        matches.update(map(str, last.table(OPT_OUT_MATCHES)["entry"].to_pylist() if last else []))
        run.keep(OPT_OUT_MATCHES, pa.table({"entry": pa.array(sorted(map(int, matches)), pa.int32())}))
    all_rows = counts.rows + (last.mentions if last else 0)
    facts = counts.facts | {"remarks": remarks_on(cleaner)}
    # The parts of one table are never copies of each other.
    table = F.when(F.col("path").contains(PART_MARK), F.xxhash64(F.substring_index("path", PART_MARK, 1)))
    notes = read.notes.withColumn("export", F.coalesce(table, "export"))
    run.keep(NOTE_VERSIONS, replace(read, notes=notes).note_versions(run.id) if counts.rows else NOTE_VERSIONS.empty())
    run.keep(REJECTS, read.rejects if counts.rejects else REJECTS.empty(), all_rows=all_rows, **facts)
    keep_codes(run, read.codes.plus(last.codes) if last else read.codes)
    if last:
        run.extend(last.section, NOTE_VERSIONS)
        run.extend(last.section, REJECTS)


def _as_read(files: DataFrame, read: Mentions, run: str, as_of: date) -> DataFrame:
    """The `files` table, with `path`, and whether each is `worse` than when it was last read."""
    parts = [
        read.counts.selectExpr("file as path", "rows as r", "0 as bad", "0 as w"),
        read.rejects.selectExpr("file as path", "0L as r", "1 as bad", "0 as w"),
        read.waiting.selectExpr("path", "0L as r", "0 as bad", "1 as w"),
    ]
    sums = union(parts).groupBy("path").agg(*(F.sum(name).alias(name) for name in ("r", "bad", "w")))
    found = {"file": file_number("path", run), "waiting": F.col("w") > 0, "rows": F.col("r"), "rejected": F.col("bad")}
    columns = {name: F.when(F.col("read"), value).otherwise(F.col(name)) for name, value in found.items()} | {
        "arrival": F.coalesce("arrival", F.lit(as_of)),
        "is_new": F.isnull("file"),
        "worse": F.col("bad") > F.col("rejected"),
    }
    return files.join(sums, "path", "left").fillna(0, ["r", "bad", "w"]).withColumns(columns)


def _emptied(run: Run, inputs: Inputs, last: Stored) -> dict[str, int]:
    """The files that had rows, and are still at their path with none."""
    if not inputs.listing.scans:
        return {}
    had = last.frame(FILES).where("rows > 0").join(run.frame(FILES).where("rows > 0"), "place", "left_anti")
    return dict(map(tuple, had.join(inputs.listing.places(), "place", "left_semi").groupBy("source").count().collect()))


def settle(run: Run, feed: Feed) -> None:
    """Mark the notes for the next night. Many nights' segments become one, without the files that are gone."""
    if len(run.tables[NOTE_VERSIONS.name].paths) > MAX_SEGMENTS:
        with run.stage("compaction"):
            run.rewrite(NOTE_VERSIONS, run.frame(NOTE_VERSIONS).join(run.frame(FILES), "file", "left_semi"))
            run.rewrite(REJECTS, run.frame(REJECTS))
    run.sign([NOTE_VERSIONS], _reading_key(feed) or "unknown")
