"""What has come, changed or gone in the source since the last good night, and reading just that."""

from dataclasses import asdict, dataclass, replace
from datetime import date
from functools import cached_property
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from phenospark.pipeline.run import Run
from phenospark.pipeline.stages import Stages, key_of
from phenospark.pipeline.stored import Stored, arrivals_of
from phenospark.readers import intake
from phenospark.readers.inputs import digest
from phenospark.readers.receipts import WAITING, Receipt
from phenospark.records.identity import Lens, day_number
from phenospark.tables import FILES, NOTE_DIGESTS

MAX_SEGMENTS = 30
REBUCKET_GROWTH = 4


@dataclass
class Deliveries:
    run: Run
    stages: Stages
    last: Stored | None
    as_of: date

    @cached_property
    def identities(self) -> list[str]:
        inputs = self.stages.mention_inputs
        return [digest(file) for file in inputs.files] + [digest(self.run.id, n) for n in range(len(inputs.frames))]

    @cached_property
    def known(self) -> dict[str, dict[str, Any]]:
        return {row["identity"]: row for row in self.last.table("files").to_pylist()} if self.last else {}

    @cached_property
    def facts(self) -> dict[str, Any]:
        stages = self.stages
        settings = asdict(replace(self.run.settings.input, max_reject_share=0))
        notes = stages.note_inputs.fingerprint() if stages.note_inputs else ""
        return {"reading": key_of(settings, stages.opted_out, stages.crosswalk_key), "notes": notes}

    def _same(self, fact: str) -> bool:
        return (
            self.last is not None and self.facts[fact] is not None and self.facts[fact] == self.last.section.facts[fact]
        )

    def unchanged(self) -> bool:
        return self._same("reading") and self._same("notes") and set(self.identities) == self.known.keys()

    @cached_property
    def buckets(self) -> int:
        planned = intake.plan_buckets(self.run.spark, self.stages.mention_inputs)
        return self.last.buckets if self.last and planned < REBUCKET_GROWTH * self.last.buckets else planned

    def must_read_all(self) -> bool:
        """Stored records can be built on only if they were read the way that they would be read tonight."""
        corrected = self._notes_corrected()
        if not self.last or not self._same("reading") or self.stages.mention_inputs.frames:
            return True
        return corrected or self.buckets != self.last.buckets

    def _notes_corrected(self) -> bool:
        run, notes = self.run, self.stages.note_inputs
        if not notes:
            return False
        if self.last and self._same("notes") and self._same("reading"):
            run.adopt(self.last.section, ["note_digests"])
            return False
        with run.stage("notes"):
            run.keep("note_digests", intake.note_digests(run.spark, notes, run.settings.input))
            if not self.last or "note_digests" not in self.last.section.tables:
                return True
            before = run.store.frame(run.spark, self.last.section.tables["note_digests"], NOTE_DIGESTS)
            return not before.join(run.frame("note_digests", NOTE_DIGESTS), NOTE_DIGESTS.names, "left_anti").isEmpty()

    def read(self, everything: bool) -> Receipt:
        """Keeps `records` and `files`. The receipt is for the files that no earlier night has seen."""
        run, inputs, retry = self.run, self.stages.mention_inputs, not self._same("notes")
        rows = [self.known.get(identity) for identity in self.identities]
        places = [place for place, row in enumerate(rows) if everything or not row or (retry and row["waiting"])]
        first = 0 if everything or not self.last else self.last.section.facts["next_file"]
        numbers = dict(zip(places, range(first, first + len(places)), strict=True))
        wanted = replace(
            inputs, files=[inputs.files[p] for p in places if p < len(inputs.files)], numbers=list(numbers.values())
        )
        with run.stage("records"):
            self.stages.read_records(wanted, self.buckets, keep_deliveries=True)

        receipts = self.stages.shared_parts[1]
        waiting = set(receipts.filter(pc.field("reason") == WAITING)["file"].to_pylist())
        files = [
            (row or {"identity": identity, "arrival": day_number(self.as_of)})
            | ({"number": numbers[place], "waiting": numbers[place] in waiting} if place in numbers else {})
            for place, (identity, row) in enumerate(zip(self.identities, rows, strict=True))
        ]
        run.keep("files", FILES.from_rows(files))
        self.facts["next_file"] = first + len(places)
        if self.last and not everything:
            before, added = self.last.section.tables["records"], run.tables["records"]
            run.tables["records"] = replace(added, paths=before.paths + added.paths, rows=before.rows + added.rows)
        unseen = pa.array([numbers[place] for place in places if not rows[place]], pa.int32())
        return Receipt.of(receipts.filter(pc.is_in(receipts["file"], unseen)), wanted.numbered())

    def lens(self, aliases: dict[str, str]) -> Lens:
        return Lens(aliases, self.as_of, arrivals_of(self.run.table("files")))

    def compact(self, lens: Lens) -> None:
        run, records = self.run, self.run.tables["records"]
        if len(records.paths) > MAX_SEGMENTS:
            with run.stage("compaction"):
                merged = intake.compacted(run.frame("records"), self.buckets, lens)
                run.tables["records"] = replace(
                    run.store.write_frame(f"runs/{run.id}/all_records", merged), facts=records.facts
                )
