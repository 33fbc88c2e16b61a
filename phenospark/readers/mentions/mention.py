"""The row that every reader of NLP documents yields."""

import re
import zlib
from functools import lru_cache
from typing import Any, NamedTuple

from phenospark.readers.cells.ids import PLACEHOLDER

NO_CONCEPT = "the NLP tool gave no concept id"  # tools do so routinely, so it does not count toward the reject limit


class Mention(NamedTuple):
    line: int
    note_id: str | None = None
    cui: str | None = None
    name: str | None = None
    semantic_type: str | None = None
    position: int = 0
    negated: bool | None = None
    score: float | None = None
    experiencer: str | None = None
    certainty: str | None = None
    temporality: str | None = None
    section: str | None = None
    term_modifiers: str | None = None
    problem: str | None = None


NOT_GIVEN = (None,) * 7  # from `score` on
Row = tuple[Any, ...]  # a Mention, or a plain tuple of its fields


def place(spans: str) -> int:
    """A `position`, from `start/length,start/length`. Equal ones are one mention; 0 is kept for unknown."""
    return zlib.crc32(spans.encode()) or 1


@lru_cache(maxsize=256)
def note_id(given: str | None, path: str) -> str:
    given = (given or "").strip().strip("'\"")  # pymetamap leaves quotes around ids
    return given if given and not re.match(PLACEHOLDER, given) else path
