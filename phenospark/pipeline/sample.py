"""`sample`: a sheet of charts to review, which shows no prediction."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from phenospark.arrays import grouped
from phenospark.config import Settings
from phenospark.errors import InputError
from phenospark.evaluation import review
from phenospark.phenotyping.cohorts import BINS, tally_counts
from phenospark.phenotyping.evidence import evidence_of
from phenospark.pipeline.run import new_run
from phenospark.pipeline.stored import Stored
from phenospark.report.sheet import sheet
from phenospark.store.files import file_system, normalised, write_file

MAX_ROWS = 100_000
NOTES_TO_READ = 10


def sample(settings: Settings, to: str, size: int = 100, phenotypes: Sequence[str] = ()) -> list[str]:
    if not to.lower().endswith((".xlsx", ".csv")):
        raise InputError("--to must end in .xlsx or .csv")
    with new_run("sample", settings) as run:
        if file_system(to).find(normalised(to)):
            raise InputError(f"{to} exists, and may hold a reviewer's verdicts: choose another name, or remove it")
        stored = Stored.current(run.store, "cohorts")
        names = stored.model.names.take(stored.phenotype_numbers(list(phenotypes))).to_pylist()
        if size < review.MIN_SIZE or size * len(names) > MAX_ROWS:
            raise InputError(f"--size must be at least {review.MIN_SIZE}, and a sheet holds at most {MAX_ROWS:,} rows")
        counts = tally_counts(stored.table("tallies"))
        histograms = {
            n: np.array([counts[n, "bin"].get(str(step), 0) for step in range(-BINS, BINS + 1)]) for n in names
        }
        scores = (parcel.table() for parcel in stored.parcels("results", "scores"))
        key = review.draw(scores, stored.model, histograms, size, settings.random_seed)
        notes = _notes_to_read(stored, key)
        rows = [
            [
                row["review_id"],
                row["patient_id"],
                row["phenotype"],
                ", ".join(notes[row["patient_id"], row["phenotype"]]),
                "",
            ]
            for row in key.to_pylist()
        ]
        content = sheet(
            ["review_id", "patient_id", "phenotype", "notes", "verdict"], rows, to.lower().endswith(".xlsx")
        )

        earlier = run.earlier("review")  # a review takes weeks, so older keys stay
        if not earlier or key["review_id"][0] not in run.store.read(earlier.tables["review"])["review_id"]:
            run.keep("review", key)
            if earlier:
                old = earlier.tables["review"]
                run.tables["review"] = replace(
                    old, paths=old.paths + run.tables["review"].paths, rows=old.rows + len(key)
                )
            run.publish({"review": run.section()}, ["review"])
        write_file(to, content)
    return [
        f"{len(rows):,} charts in {to}. Fill in verdict with yes, no or unsure, then: phenospark evaluate --gold {to}"
        f" --store {run.store.root}"
    ]


def _notes_to_read(stored: Stored, key: pa.Table) -> dict[tuple[str, str], list[str]]:
    """The notes with most evidence, topped up with the latest, in date order: the list does not betray the label."""
    notes = {}
    for block in stored.blocks(pc.unique(key["patient_id"])):
        listed = {
            patient: rows["note_id"].drop_null().to_pylist() for patient, rows in grouped(block.notes, "patient_id")
        }
        for name, rows in grouped(key.filter(pc.is_in(key["patient_id"], block.patients)), "phenotype"):
            members = block.of_patients(rows["patient_id"].combine_chunks())
            evidence = pa.concat_tables(evidence_of(members, stored.model.only([name])))
            for patient, parts in grouped(evidence, "patient_id"):
                telling = pc.list_flatten(parts["note_ids"]).to_pylist()
                chosen = set(list(dict.fromkeys(telling + listed[patient][::-1]))[:NOTES_TO_READ])
                notes[patient, name] = [note for note in listed[patient] if note in chosen]
    return notes
