"""Fielded MMI from MetaMap (2008 to 2020) and MetaMapLite. Its score is a ranking, so no score is taken."""

import re
from collections.abc import Iterator
from functools import lru_cache

from phenospark.readers.cells.semantic_types import types_in
from phenospark.readers.files.sources import Source
from phenospark.readers.mentions.mention import NOT_GIVEN, Mention, Row, note_id, place

# Nothing in a line is escaped, and MetaMapLite's can hold a line break, so records are found by how they start.
BOUNDARY = re.compile(r"\n(?=[^|\n]{0,1000}\|(?:MMI?|AA|UA)\|)")
HEAD = re.compile(r"([^|]*)\|MMI?\|[\d.,E-]+\|(.*?)\|([A-Z][\w:]*\d)\|\[([^\]|]*)\]\|", re.DOTALL)
SPANS = r"\[?\d+[/:]\d+[\d/:,;^\[\]]*"
TAIL = re.compile(rf'["\]\d]\|(?:[^|"\n]*\|)?({SPANS}(?:\|{SPANS})*)(\|[^|\n]*\|?)?\r?$', re.MULTILINE)
BEFORE_2016 = str.maketrans(":^|", "/,;")  # how positions were written then
TRIGGER_FLAG = re.compile(r'"-[^"|]{0,12}?-([01])(?=,"|\]?$)')
# MetaMap looks for negation only in these types, so its 0 on any other means "not assessed".
NEGATABLE = set(types_in("acab,anab,biof,cgab,comd,dsyn,emod,fndg,inpo,lbtr,menp,mobd,neop,patf,phsf,sosy"))


def read_mmi(source: Source) -> Iterator[Row]:
    understood, path = False, source.file.path
    for line, chunk in source.chunks(BOUNDARY.pattern.encode()):
        chatter, *records = BOUNDARY.split("\n" + chunk.decode("utf-8-sig", "replace"))
        line += chatter.count("\n")
        understood = understood or bool(records)
        for record in records:
            mentions = _mentions(record, line, path)
            yield from [Mention(line, problem="not a line of fielded MMI")] if mentions is None else mentions
            line += 1 + record.count("\n")
        if records and not chunk.endswith(b"\n") and _stops_short(records[-1]):
            raise source.error("the file is truncated: it stops in the middle of a line", line - 1)
    if not understood and not is_echo(source.head):
        raise source.error("it has no line of fielded MMI")


def _stops_short(record: str) -> bool:
    """For a last record that has no line end: is it cut, or followed by the start of another?"""
    tail, last_line = TAIL.search(record), record.rpartition("\n")[2]
    if "\n" in record and "|" in last_line and not TAIL.search(last_line):
        return True
    if "|MMI|" in record and tail and tail[2] is None:  # the positions may be only the first few
        return True
    return _mentions(record, 0, "") is None


def is_echo(head: bytes) -> bool:
    """All that MetaMap prints for a note without concepts."""
    return b"|" not in head and bool(re.search(rb"metamap\S*\s.*(-[a-zA-Z]*N\b|fielded_mmi)", head[:2000]))


@lru_cache(maxsize=4096)
def _flag_meanings(types: str, is_lite: bool) -> dict[str, bool | None]:
    return {"1": True, "0": False if is_lite or NEGATABLE.intersection(types_in(types)) else None, "": None}


def _mentions(record: str, line: int, path: str) -> list[Row] | None:
    """None for a record that is not understood. This is the hot path, so the rows are plain tuples."""
    head = HEAD.match(record)
    if not head:
        return [] if record.split("|", 2)[1:2] in (["AA"], ["UA"]) else None
    start = head.end()
    tail = TAIL.search(record, max(start, record.rfind('"'))) or TAIL.search(record, start)
    if not tail:
        return None
    note, name, cui, types = head.groups()
    triggers, listed = record[start : tail.start() + 1], tail[1]
    groups = (listed.translate(BEFORE_2016) if ":" in listed else listed).split(";")
    flags = TRIGGER_FLAG.findall(triggers)
    if len(flags) != len(groups):
        if len(set(flags)) > 1:
            return None
        flags = (flags[:1] or [""]) * len(groups)

    found: dict[str, str] = {}
    for number, group in enumerate(groups):
        for spans in group[1:-1].split("],[") if "[" in group else (group,):
            # Two triggers with one group and different flags: the file does not say which occurrence was negated.
            if found.setdefault(spans, flags[number]) != flags[number]:
                found[spans] = ""
    note, meanings = note_id(note, path), _flag_meanings(types, not triggers.startswith("["))
    rows: list[Row] = []
    for spans, flag in found.items():
        rows.append((line, note, cui, name, types, place(spans), meanings[flag], *NOT_GIVEN))
    return rows
