"""One night's work on one bucket: rescore the patients whose records changed, and say what that changed."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from phenospark.arrays import positions, strings, sum_by, whole
from phenospark.phenotyping.cohorts import Results, results_of, score_matrix, tally
from phenospark.phenotyping.model import Model
from phenospark.phenotyping.scoring import labels, scorers
from phenospark.records.block import NOTES, Block
from phenospark.records.identity import UNDATED, Lens, note_days
from phenospark.records.parcels import Parcel
from phenospark.tables import CHANGES, TALLIES


@dataclass(frozen=True)
class Night:
    model: Model
    lens: Lens
    previous_model: Model | None
    previous_lens: Lens | None  # None where every file was read again, so that its numbers mean nothing now
    refitted: dict[str, str]  # phenotypes whose model is new, with the reason that their changes get
    known_concepts: pa.Array
    opted_out: pa.Array

    def __call__(self, bucket: int, parcels: list[Parcel]) -> Iterator[Parcel]:
        blocks = [Block.unpack(parcel) for parcel in parcels if parcel.kind == "block"]
        before = Results.unpack(parcels, self.previous_model or self.model)
        gained, lost, arrivals = self._differences(blocks)
        if (
            self.previous_lens
            and self.previous_model
            and self.model.names.equals(self.previous_model.names)
            and not self.refitted
        ):
            affected = pc.unique(pa.concat_arrays([whole(gained["patient_id"]), lost]))
            blocks = [block.of_patients(affected) for block in blocks]
            touched = [positions(table["patient_id"], affected) >= 0 for table in before]
            unchanged = [Results(*(table.filter(~rows) for table, rows in zip(before, touched, strict=True)))]
            before = Results(*(table.filter(rows) for table, rows in zip(before, touched, strict=True)))
        else:
            unchanged = []
        record = self.lens.record(blocks)
        after = results_of(record, self.model)
        after = after._replace(cohort=self._dated(after.cohort, before.cohort, record))
        changed = self._changes(before, after, pa.concat_arrays([lost, _amended(gained, blocks)]))

        yield from Results.concat([*unchanged, after], self.model).pack(bucket, self.model)
        yield Parcel.pack(bucket, "changes", changed, codec="lz4")
        measures = strings(["rescored", "new_mentions", "unknown_mentions"])
        counts = tally(strings([""] * 3), measures, "", np.array([len(after.scores), *arrivals]))
        yield Parcel.pack(
            bucket,
            "tallies",
            sum_by([counts, tally(changed["phenotype"], "change", changed["change"])], TALLIES.names[:3]),
        )

    def _differences(self, blocks: list[Block]) -> tuple[pa.Table, pa.Array, np.ndarray]:
        """The notes gained, the patients who lost some, and the new mentions: all, and of unknown concepts."""
        gained, lost, arrivals = [NOTES.empty_table()], [strings([])], np.zeros(2)
        for block in blocks:
            now = self.lens.visible(block)
            then = self.previous_lens.visible(block) if self.previous_lens else np.zeros_like(now)
            gained.append(block.notes.filter(now & ~then))
            lost.append(whole(block.notes["patient_id"].filter(then & ~now)))
            if len(gained[-1]):
                unknown = positions(self.lens.rename(block.concepts), self.known_concepts) < 0
                new = block.concept[(now & ~then).take(block.note)]
                arrivals += len(new), unknown.take(new).sum()
        return pa.concat_tables(gained), pa.concat_arrays(lost), arrivals

    def _dated(self, cohort: pa.Table, previous: pa.Table, record: Block) -> pa.Table:
        """Score each member's record as it stood after each day with a note."""
        if not len(cohort):
            return cohort
        members = record.of_patients(pc.unique(cohort["patient_id"]))
        undated = whole(members.notes["patient_id"].filter(note_days(members) == UNDATED))
        days = pa.array(self.lens.days(members), pa.int32()).cast(pa.date32())
        members = replace(members, notes=members.notes.set_column(2, "note_date", days)).arranged()
        patient, phenotype = (
            positions(cohort["patient_id"], members.patients),
            positions(cohort["phenotype"], self.model.names),
        )
        first, done = np.zeros(len(cohort), np.int32), 0
        for scorer in scorers(members, self.model, history=True):
            part = scorer.bags.block
            day, last = note_days(part), np.r_[part.first_notes[1:], len(part.notes)] - 1
            day_ends = np.r_[day[1:] != day[:-1], True]
            day_ends[last] = True
            qualifies = labels(scorer.scores, self.model) & day_ends[:, None]
            qualifies[last] = True  # the whole record is what made them members
            earliest = np.minimum.reduceat(np.where(qualifies, day[:, None], UNDATED), part.first_notes)
            rows = np.flatnonzero((patient >= done) & (patient < done + len(last)))
            first[rows], done = earliest[patient[rows] - done, phenotype[rows]], done + len(last)
        # An undated note arrives anew whenever its file is replaced, which must not move a member's date.
        known = previous["first_qualified"].take(_found(_keys(cohort), _keys(previous))).cast(pa.int32())
        held = pc.if_else(pc.is_in(cohort["patient_id"], undated), known, None)
        dates = pc.min_element_wise(pa.array(first), held).cast(pa.date32())
        return cohort.set_column(cohort.column_names.index("first_qualified"), "first_qualified", dates)

    def _changes(self, before: Results, after: Results, revised: pa.Array) -> pa.Table:
        old = before.cohort.filter(pc.is_in(before.cohort["phenotype"], self.model.names))
        old = old.filter(positions(old["patient_id"], self.opted_out) < 0)
        entered = after.cohort.filter(positions(_keys(after.cohort), _keys(old)) < 0)
        left = old.filter(positions(_keys(old), _keys(after.cohort)) < 0)
        rows = pa.concat_tables([entered, left]).combine_chunks()
        scores = _scores_of(rows, after.scores, self.model)

        reason = pc.if_else(pc.is_in(rows["patient_id"], revised), "notes amended or withdrawn", "new notes")
        if not self.previous_lens and self.previous_model:
            reason = pa.repeat("record changed", len(rows))
        by_model = strings(self.refitted.values()).take(_found(rows["phenotype"], strings(self.refitted)))
        columns = {
            "change": strings(["entered"] * len(entered) + ["left"] * len(left)),
            "reason": pc.if_else(scores.is_null(), "record withdrawn", pc.coalesce(by_model, reason)),
            "previous_score": _scores_of(rows, before.scores, self.previous_model or self.model),
            "score": scores,
        }
        return CHANGES.build({name: rows[name] for name in ("patient_id", "phenotype", "main_concept")} | columns)


def _amended(gained: pa.Table, blocks: list[Block]) -> pa.Array:
    """The patients of new notes that the store also holds in another version."""
    notes = pa.concat_tables([NOTES.empty_table(), *(block.notes for block in blocks)])
    versioned = gained.filter(gained["note_version"].is_valid())
    others = notes.filter(pc.invert(pc.is_in(notes["file"], whole(versioned["file"]))))
    return whole(versioned["patient_id"].filter(pc.is_in(_keys(versioned, "note_id"), _keys(others, "note_id"))))


def _keys(rows: pa.Table, second: str = "phenotype") -> pa.Array:
    return whole(pc.binary_join_element_wise(rows["patient_id"], rows[second], "\x1f"))


def _found(values: pa.Array, within: pa.Array) -> pa.Array:
    return pc.index_in(values, value_set=whole(within))


def _scores_of(rows: pa.Table, scores: pa.Table, model: Model) -> pa.Array:
    patient, phenotype = positions(rows["patient_id"], scores["patient_id"]), positions(rows["phenotype"], model.names)
    known = (patient >= 0) & (phenotype >= 0)
    values = np.zeros(len(rows), np.float32)
    values[known] = score_matrix(scores)[patient[known], phenotype[known]]
    return pa.array(values, mask=~known)
