"""One night's work on one bucket: rescore the patients whose records changed, and say what that changed."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from phenospark.arrays import flags, positions, strings, sum_by, whole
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
    previous_lens: Lens | None  # None where every file was read again, as it is whenever a phenotype is fitted
    refitted: dict[str, str]  # phenotypes whose model is new, with the reason that their changes get
    known_concepts: pa.Array
    opted_out: pa.Array

    def __call__(self, bucket: int, parcels: list[Parcel]) -> Iterator[Parcel]:
        blocks = [Block.unpack(parcel) for parcel in parcels if parcel.kind == "block"]
        before, unchanged = Results.unpack(parcels, self.previous_model or self.model), []
        gained, lost, arrivals = self._differences(blocks)
        revised = pa.concat_arrays([lost, _redelivered(gained, blocks)]) if self.previous_lens else lost
        if self.previous_lens and self.previous_model and self.model.names.equals(self.previous_model.names):
            affected = pc.unique(pa.concat_arrays([whole(gained["patient_id"]), lost]))
            blocks = [block.of_patients(affected) for block in blocks]
            others, before = before.split(affected)
            unchanged.append(others)
        record = self.lens.record(blocks)
        after = results_of(record, self.model)
        after = after._replace(cohort=self._dated(after.cohort, before.cohort, record, gained, revised))
        changed = self._changes(before, after, revised)

        yield from Results.concat([*unchanged, after], self.model).pack(bucket, self.model)
        yield Parcel.pack(bucket, "changes", changed, codec="lz4")
        measures = strings(["rescored", "new_mentions", "unknown_mentions"])
        counts = tally(strings([""] * 3), measures, "", np.array([len(after.scores), *arrivals]))
        moves = tally(changed["phenotype"], "change", changed["change"])
        yield Parcel.pack(bucket, "tallies", sum_by([counts, moves], TALLIES.names[:3]))

    def _differences(self, blocks: list[Block]) -> tuple[pa.Table, pa.Array, np.ndarray]:
        """The notes gained, the patients who lost some, and the new mentions: all, and of unknown concepts."""
        gained, lost, arrivals = [NOTES.empty_table()], [strings([])], np.zeros(2)
        for block in blocks:
            now = self.lens.visible(block)
            then = self.previous_lens.visible(block) if self.previous_lens else np.zeros_like(now)
            gained.append(self._all_dated(block).notes.filter(now & ~then))
            lost.append(whole(block.notes["patient_id"].filter(then & ~now)))
            if len(gained[-1]):
                unknown = positions(self.lens.rename(block.concepts), self.known_concepts) < 0
                new = block.concept[(now & ~then).take(block.note)]
                arrivals += len(new), unknown.take(new).sum()
        return pa.concat_tables(gained), pa.concat_arrays(lost), arrivals

    def _all_dated(self, block: Block) -> Block:
        days = pa.array(self.lens.days(block), pa.int32()).cast(pa.date32())
        return replace(block, notes=block.notes.set_column(NOTES.names.index("note_date"), "note_date", days))

    def _dated(
        self, cohort: pa.Table, previous: pa.Table, record: Block, gained: pa.Table, revised: pa.Array
    ) -> pa.Table:
        patients = whole(cohort["patient_id"])
        known = whole(previous["first_qualified"].take(_found(_keys(cohort), _keys(previous))))
        gained = gained.sort_by("note_date")
        # A date stands if the record has only grown, and only after it.
        later = pc.greater(gained["note_date"].take(_found(patients, gained["patient_id"])), known)
        stands = flags(later) & (positions(patients, revised) < 0) & bool(self.previous_lens)
        members = self._all_dated(record.of_patients(pc.unique(patients.filter(~stands)))).arranged()
        first = pa.array(_first_days(members, self.model, cohort), mask=stands).cast(pa.date32())
        # An undated note arrives anew whenever its file is replaced, which must not move a member's date.
        undated = positions(patients, record.notes["patient_id"].filter(note_days(record) == UNDATED)) >= 0
        dates = pc.min_element_wise(first, pc.if_else(stands | undated, known, None))
        return cohort.set_column(cohort.column_names.index("first_qualified"), "first_qualified", dates)

    def _changes(self, before: Results, after: Results, revised: pa.Array) -> pa.Table:
        old = before.cohort.filter(pc.is_in(before.cohort["phenotype"], self.model.names))
        old = old.filter(positions(old["patient_id"], self.opted_out) < 0)
        entered = after.cohort.filter(positions(_keys(after.cohort), _keys(old)) < 0)
        left = old.filter(positions(_keys(old), _keys(after.cohort)) < 0)
        rows = pa.concat_tables([entered, left]).combine_chunks()
        scores = _scores_of(rows, after.scores, self.model)

        usual = "new notes" if self.previous_lens else "record changed"
        by_record = pc.if_else(pc.is_in(rows["patient_id"], revised), "notes amended or withdrawn", usual)
        by_model = strings(self.refitted.values()).take(_found(rows["phenotype"], strings(self.refitted)))
        columns = {
            "change": strings(["entered"] * len(entered) + ["left"] * len(left)),
            "reason": pc.if_else(scores.is_null(), "record withdrawn", pc.coalesce(by_model, by_record)),
            "previous_score": _scores_of(rows, before.scores, self.previous_model or self.model),
            "score": scores,
        }
        return CHANGES.build({name: rows[name] for name in ("patient_id", "phenotype", "main_concept")} | columns)


def _first_days(members: Block, model: Model, cohort: pa.Table) -> np.ndarray:
    """Per cohort row of these members: score the record as it stood after each day, and take the first that passes."""
    first, phenotype = np.zeros(len(cohort), np.int32), positions(cohort["phenotype"], model.names)
    for scorer in scorers(members, model, history=True):
        part = scorer.bags.block
        day, last = note_days(part), np.r_[part.first_notes[1:], len(part.notes)] - 1
        qualifies = labels(scorer.scores, model) & np.r_[day[1:] != day[:-1], True][:, None]
        qualifies[last] = True  # the whole record is what made them members
        earliest = np.minimum.reduceat(np.where(qualifies, day[:, None], UNDATED), part.first_notes)
        patient = positions(cohort["patient_id"], part.patients)
        first[patient >= 0] = earliest[patient[patient >= 0], phenotype[patient >= 0]]
    return first


def _redelivered(gained: pa.Table, blocks: list[Block]) -> pa.Array:
    """The patients of gained notes that the store also holds from another file, or in another version."""
    notes = pa.concat_tables([NOTES.empty_table(), *(block.notes for block in blocks)])
    same = notes.filter(pc.is_in(notes["note_id"], whole(gained["note_id"]).drop_null()))
    copies = same.group_by(["patient_id", "note_id"], use_threads=False).aggregate([([], "count_all")])
    return whole(copies.filter(pc.field("count_all") > 1)["patient_id"])


def _keys(rows: pa.Table) -> pa.Array:
    return whole(pc.binary_join_element_wise(rows["patient_id"], rows["phenotype"], "\x1f"))


def _found(values: pa.Array, within: pa.Array) -> pa.Array:
    return pc.index_in(values, value_set=whole(within))


def _scores_of(rows: pa.Table, scores: pa.Table, model: Model) -> pa.Array:
    patient, phenotype = positions(rows["patient_id"], scores["patient_id"]), positions(rows["phenotype"], model.names)
    known = (patient >= 0) & (phenotype >= 0)
    values = np.zeros(len(rows), np.float32)
    values[known] = score_matrix(scores)[patient[known], phenotype[known]]
    return pa.array(values, mask=~known)
