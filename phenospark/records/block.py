"""A block: mentions as three integer columns that point into small tables of notes, concepts and contexts."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from phenospark.arrays import changes, factorize, flags, positions, strings, whole
from phenospark.records.parcels import Parcel
from phenospark.tables import MENTIONS

NOTE_COLUMNS = ["note_id", "patient_id", "note_date", "note_version"]
CONTEXT_COLUMNS = ["negated", "experiencer", "certainty", "temporality", "section"]
# `file` numbers the input file. `delivery` is the same for the part files of one Spark write.
NOTES = pa.schema([*map(MENTIONS.schema.field, NOTE_COLUMNS), ("file", pa.int32()), ("delivery", pa.int64())])
CONTEXTS = pa.schema(map(MENTIONS.schema.field, ["score", *CONTEXT_COLUMNS]))
NO_POSITION = 0


@dataclass(frozen=True)
class Block:
    notes: pa.Table
    concepts: pa.Array
    contexts: pa.Table
    note: np.ndarray
    concept: np.ndarray
    context: np.ndarray
    position: np.ndarray | None = None  # a hash of the mention's place in the note, where the format gives one

    def __len__(self) -> int:
        return len(self.note)

    @classmethod
    def empty(cls) -> "Block":
        none = np.zeros(0, np.int32)
        return cls(NOTES.empty_table(), strings([]), CONTEXTS.empty_table(), none, none, none)

    def pack(self, bucket: int, codec: str | None = None) -> Parcel:
        facts = {
            "note": self.note.astype(np.min_scalar_type(len(self.notes)), copy=False),
            "concept": self.concept.astype(np.min_scalar_type(len(self.concepts)), copy=False),
            "context": self.context.astype(np.min_scalar_type(len(self.contexts)), copy=False),
        }
        if self.position is not None:
            facts["position"] = self.position
        tables = self.notes, pa.table({"cui": self.concepts}), self.contexts, pa.table(facts)
        return Parcel.pack(bucket, "block", *tables, codec=codec)

    @classmethod
    def unpack(cls, parcel: Parcel) -> "Block":
        notes, concepts, contexts, facts = parcel.unpack()
        return cls(notes, whole(concepts["cui"]), contexts, *(column.to_numpy() for column in facts.columns))

    @classmethod
    def concat(cls, blocks: Sequence["Block"]) -> "Block":
        """One block in which equal notes, concepts and contexts are one. It is not arranged."""
        if not blocks:
            return cls.empty()
        notes, note = _merge([block.notes for block in blocks], [block.note for block in blocks])
        concepts, concept = _merge([pa.table({"cui": b.concepts}) for b in blocks], [b.concept for b in blocks])
        contexts, context = _merge([block.contexts for block in blocks], [block.context for block in blocks])
        position = None
        if any(block.position is not None for block in blocks):
            position = np.concatenate(
                [np.zeros(len(b), np.uint32) if b.position is None else b.position for b in blocks]
            )
        return cls(notes, whole(concepts["cui"]), contexts, note, concept, context, position)

    def take(self, rows: np.ndarray | slice) -> "Block":
        """Some mentions, with the small tables left as they are."""
        position = None if self.position is None else self.position[rows]
        facts = self.note[rows], self.concept[rows], self.context[rows]
        return Block(self.notes, self.concepts, self.contexts, *facts, position)

    def trimmed(self) -> "Block":
        """Without the notes, concepts and contexts that no mention points to. Order is kept."""
        notes, note = _trim(self.notes, self.note)
        concepts, concept = _trim(self.concepts, self.concept)
        contexts, context = _trim(self.contexts, self.context)
        return Block(notes, concepts, contexts, note, concept, context, self.position)

    def of_notes(self, wanted: np.ndarray) -> "Block":
        return self if wanted.all() else self.take(np.flatnonzero(wanted.take(self.note))).trimmed()

    def of_patients(self, patients: pa.Array) -> "Block":
        return self.of_notes(positions(self.notes["patient_id"], patients) >= 0)

    def split(self, note_bucket: np.ndarray) -> Iterator[tuple[int, "Block"]]:
        note_order = np.argsort(note_bucket, kind="stable")
        buckets, first, note_counts = np.unique(note_bucket[note_order], return_index=True, return_counts=True)
        local = np.empty(len(note_order), np.int32)
        local[note_order] = np.arange(len(note_order)) - np.repeat(first, note_counts)
        bucket = note_bucket.astype(np.uint16).take(self.note)
        ordered = replace(self, note=local.take(self.note)).take(np.argsort(bucket, kind="stable"))
        ends = np.cumsum(np.bincount(note_bucket, np.bincount(self.note, minlength=len(local)))[buckets]).astype(int)
        notes = self.notes.take(note_order)
        for number, start, end, offset, count in zip(
            buckets, np.r_[0, ends[:-1]], ends, first, note_counts, strict=True
        ):
            yield int(number), replace(ordered.take(slice(start, end)), notes=notes.slice(offset, count)).trimmed()

    def arranged(self) -> "Block":
        """Notes by patient and date, and mentions by patient, concept and note, so that every bag is a run.

        A concept at one place in one note is kept once.
        """
        if not len(self):
            return Block.empty()
        order = [(name, "ascending") for name in ("patient_id", "note_date", "note_id", "file")]
        notes, note = _reorder(self.notes, pc.sort_indices(self.notes, order), self.note)
        concepts, concept = _reorder(self.concepts, pc.sort_indices(self.concepts), self.concept)
        block = replace(self, notes=notes, concepts=concepts, note=note, concept=concept)

        first = block.first_notes[block.note_patient]
        offset = first * len(concepts) + np.arange(len(notes)) - first
        key = offset.take(note) + np.bincount(block.note_patient)[block.note_patient].take(note) * concept
        if self.position is None:
            return block.take(np.argsort(key))
        # Among copies that disagree on context, the sort picks the same one whatever the input order.
        context_rank = np.argsort(pc.sort_indices(self.contexts, [(name, "descending") for name in CONTEXTS.names]))
        rows = np.lexsort((context_rank[self.context], self.position, key))
        return block.take(rows[changes(key[rows], self.position[rows]) | (self.position[rows] == NO_POSITION)])

    # What follows holds for an arranged block.

    @cached_property
    def note_patient(self) -> np.ndarray:
        return factorize([self.notes["patient_id"]])[0]

    @cached_property
    def first_notes(self) -> np.ndarray:
        return np.flatnonzero(changes(self.note_patient))

    @cached_property
    def patients(self) -> pa.Array:
        return whole(self.notes["patient_id"].take(self.first_notes))

    @cached_property
    def patient(self) -> np.ndarray:
        return self.note_patient.astype(np.int32).take(self.note)

    @cached_property
    def entry_starts(self) -> np.ndarray:
        """The first mention of each patient and concept."""
        return np.flatnonzero(changes(self.concept, self.patient))

    def context_is(self, column: str, *values: object) -> np.ndarray:
        """Per context, not per mention. Unknown is never a match."""
        return flags(pc.is_in(self.contexts[column], pa.array(values, CONTEXTS.field(column).type)))

    @cached_property
    def doubts(self) -> dict[str, np.ndarray]:
        """Per context, the reasons why a mention does not say that the patient has had the concept."""
        return {
            "family": self.context_is("experiencer", "family", "other"),
            "negated": self.context_is("negated", True),
            "uncertain": self.context_is("certainty", "low", "hypothetical") | self.context_is("temporality", "future"),
        }

    @cached_property
    def affirmed(self) -> np.ndarray:
        return (~np.any(list(self.doubts.values()), axis=0)).take(self.context)

    def to_mentions(self, vocabulary: pa.Table) -> pa.Table:
        described = vocabulary.select(["name", "semantic_type"]).take(pc.index_in(self.concepts, vocabulary["cui"]))
        parts = [
            self.notes.take(self.note),
            described.append_column("cui", self.concepts).take(self.concept),
            self.contexts.take(self.context),
        ]
        return MENTIONS.build({name: part[name] for part in parts for name in part.column_names})


def _merge(tables: list[pa.Table], pointers: list[np.ndarray]) -> tuple[pa.Table, np.ndarray]:
    joined = pa.concat_tables(tables).combine_chunks()
    codes, rows = factorize(joined.columns)
    pieces = np.split(codes.astype(np.int32), np.cumsum([len(table) for table in tables])[:-1])
    return joined.take(rows), np.concatenate([own.take(used) for own, used in zip(pieces, pointers, strict=True)])


def _trim(table: pa.Table | pa.Array, pointer: np.ndarray) -> tuple[pa.Table | pa.Array, np.ndarray]:
    used = np.zeros(len(table), bool)
    used[pointer] = True
    if used.all():
        return table, pointer
    return table.filter(used), (np.cumsum(used, dtype=np.int32) - 1).take(pointer)


def _reorder(
    table: pa.Table | pa.Array, order: pa.Array, pointer: np.ndarray
) -> tuple[pa.Table | pa.Array, np.ndarray]:
    rank = np.empty(len(order), np.int32)
    rank[order.to_numpy()] = np.arange(len(order))
    return table.take(order), rank.take(pointer)
