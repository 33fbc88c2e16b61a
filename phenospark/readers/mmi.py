"""Fielded MMI from MetaMap (2008 to 2020) and MetaMapLite. Its score is a ranking, so no score is taken."""

import re
from collections.abc import Iterator

from phenospark.readers.mention import Mention, note_id, place
from phenospark.readers.semantic_types import types_in
from phenospark.store.sources import Source

# Nothing in a line is escaped, and MetaMapLite's can hold a line break, so records are found by how they start.
START = r"[^|\n]{0,1000}\|(?:MMI?|AA|UA)\|"
RECORD_START = re.compile(rf"^{START}", re.MULTILINE)
HEAD = re.compile(r"([^|]*)\|MMI?\|[\d.,E-]+\|(.*?)\|([A-Z][\w:]*\d)\|\[([^\]|]*)\]\|", re.DOTALL)
SPANS = r"\[?\d+[/:]\d+[\d/:,;^\[\]]*"
TAIL = re.compile(rf'["\]\d]\|(?:[^|"\n]*\|)?({SPANS}(?:\|{SPANS})*)(\|[^|\n]*\|?)?\r?$', re.MULTILINE)
BEFORE_2016 = str.maketrans(":^|", "/,;")  # how positions were written then
TRIGGER_FLAG = re.compile(r'"-[^"|]{0,12}?-([01])(?=,"|\]?$)')
# MetaMap looks for negation only in these types, so its 0 on any other means "not assessed".
NEGATABLE = set(types_in("acab,anab,biof,cgab,comd,dsyn,emod,fndg,inpo,lbtr,menp,mobd,neop,patf,phsf,sosy"))


def read_mmi(source: Source) -> Iterator[Mention]:
    understood = False
    for line, chunk in source.chunks(rf"\n(?={START})".encode()):
        text = chunk.decode("utf-8-sig", "replace")
        starts = [found.start() for found in RECORD_START.finditer(text)]
        line += text.count("\n", 0, starts[0] if starts else 0)
        for start, end in zip(starts, [*starts[1:], len(text)], strict=False):
            record, understood = text[start:end], True
            mentions = _mentions(record, line, source.file.path)
            last_line = record.rstrip("\r\n").rpartition("\n")[2]
            cut_short = mentions is None or (
                last_line.count("|") < 5 and "|" in last_line and not TAIL.search(last_line)
            )
            if cut_short and not record.endswith("\n"):
                raise source.error("the file is truncated: it stops in the middle of a line", line)
            yield from [Mention(line, problem="not a line of fielded MMI")] if mentions is None else mentions
            line += record.count("\n")
    if not understood and not source.part and not is_echo(source.head):
        raise source.error("it has no line of fielded MMI")


def is_echo(head: bytes) -> bool:
    """All that MetaMap prints for a note without concepts."""
    return b"|" not in head and bool(re.search(rb"metamap\S*\s.*(-[a-zA-Z]*N\b|fielded_mmi)", head[:2000]))


def _mentions(record: str, line: int, path: str) -> list[Mention] | None:
    head = HEAD.match(record)
    if not head:
        return [] if record.split("|", 2)[1] in ("AA", "UA") else None
    tail = TAIL.search(record, head.end())
    if not tail or (tail[2] is None and "|MMI|" in head[0] and not record.endswith("\n")):
        return None
    triggers = record[head.end() : tail.start() + 1]
    groups = (tail[1].translate(BEFORE_2016) if ":" in tail[1] else tail[1]).split(";")
    flags = TRIGGER_FLAG.findall(triggers) or [""] * len(groups)
    if len(flags) != len(groups):
        if len(set(flags)) > 1:
            return None
        flags = flags[:1] * len(groups)

    is_lite = not triggers.startswith("[")
    meanings = {"1": True, "0": False if is_lite or NEGATABLE.intersection(types_in(head[4])) else None, "": None}
    found: dict[str, bool | None] = {}
    for group, flag in zip(groups, flags, strict=True):
        for spans in group[1:-1].split("],[") if group.startswith("[") else (group,):
            # Two triggers with one group and different flags: the file does not say which occurrence was negated.
            found[spans] = meanings[flag] if found.get(spans, meanings[flag]) == meanings[flag] else None
    note = note_id(head[1], path)
    return [Mention(line, note, head[3], head[2], head[4], place(spans), negated) for spans, negated in found.items()]
