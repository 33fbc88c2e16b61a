"""Which of the delivered rows make up the record: versions, repeated deliveries, dates, live files and merged ids."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from datetime import date

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from phenospark.arrays import changes, factorize, flags, mix, positions, strings, whole
from phenospark.records.block import Block

TELLING_ROWS = 3
UNDATED = np.iinfo(np.int32).max


def day_number(day: date) -> int:
    return (day - date(1970, 1, 1)).days


def note_days(block: Block) -> np.ndarray:
    return whole(block.notes["note_date"]).cast(pa.int32()).fill_null(UNDATED).to_numpy()


def settled(block: Block) -> Block:
    """An arranged block with each note once, at its highest version. Rows without a note id are all kept."""
    if not len(block):
        return block
    notes = block.notes
    anonymous = flags(notes["note_id"].is_null())
    surrogate = pa.array(note_days(block), mask=~anonymous)  # without an id, a patient's day is the note
    note, examples = factorize([notes["note_id"], notes["patient_id"], surrogate])
    if len(examples) == len(notes):
        return block.arranged()

    version = whole(notes["note_version"]).fill_null(-1).to_numpy()
    highest = np.full(len(examples), -1)
    np.maximum.at(highest, note, version)
    current = anonymous | (version == highest[note])
    keep = current & (anonymous | ~_repeats(block, note, current))

    # Of a note's remaining rows, the earliest dated one speaks for all.
    order = np.lexsort((notes["file"].to_numpy(), note_days(block), ~keep, note))
    speakers = order[changes(note[order])]
    kept = block.take(np.flatnonzero(keep.take(block.note)))
    return replace(kept, notes=notes.take(speakers), note=note.take(kept.note)).trimmed().arranged()


def _repeats(block: Block, note: np.ndarray, current: np.ndarray) -> np.ndarray:
    """Per row of the notes table: does another delivery hold exactly the same mentions for this note?"""
    copy, examples = factorize([pa.array(note), block.notes["delivery"], pa.array(current)])
    mention = block.concept.astype(np.int64) * len(block.contexts) + block.context
    if block.position is not None:
        mention = mix(mention) + block.position
    content = np.zeros(len(examples), np.uint64)
    np.add.at(content, copy.take(block.note), mix(mention))
    content[~current[examples]] = 0
    order = np.lexsort((block.notes["file"].to_numpy()[examples], note_days(block)[examples], content, note[examples]))
    repeated = np.empty(len(examples), bool)
    repeated[order] = ~changes(note[examples][order], content[order])
    # When a note is spread over several files, two of its small parts can be alike by chance.
    spread = np.bincount(note[examples], current[examples] & ~repeated)[note[examples]] > 1
    small = np.bincount(copy, np.bincount(block.note, minlength=len(copy))) < TELLING_ROWS
    return (repeated & ~(spread & small))[copy]


@dataclass(frozen=True)
class Lens:
    """How stored blocks are read. A nightly store keeps every delivery: a withdrawal can bring an old one back."""

    aliases: dict[str, str] = field(default_factory=dict)
    as_of: date | None = None
    arrivals: np.ndarray | None = None  # per file number, the day it came; UNDATED once it is gone

    def record(self, blocks: Sequence[Block]) -> Block:
        if self.as_of is None:
            [block] = blocks
            return self._renamed(block)
        return self._renamed(settled(Block.concat([block.of_notes(self.visible(block)) for block in blocks])))

    def live(self, block: Block) -> np.ndarray:
        return self._arrival(block) != UNDATED

    def visible(self, block: Block) -> np.ndarray:
        assert self.as_of is not None
        return self.live(block) & (self.days(block) <= day_number(self.as_of))

    def days(self, block: Block) -> np.ndarray:
        """An undated note counts from its arrival."""
        days = note_days(block)
        return np.where(days == UNDATED, self._arrival(block), days)

    def _arrival(self, block: Block) -> np.ndarray:
        assert self.arrivals is not None
        files = block.notes["file"].to_numpy()
        return np.append(self.arrivals, UNDATED)[np.minimum(files, len(self.arrivals))]

    def rename(self, cuis: pa.Array) -> pa.Array:
        found = positions(cuis, strings(self.aliases))
        return pc.coalesce(strings(self.aliases.values()).take(pa.array(found, mask=found < 0)), cuis)

    def _renamed(self, block: Block) -> Block:
        if not self.aliases:
            return block
        return Block.concat([replace(block, concepts=self.rename(block.concepts))]).arranged()
