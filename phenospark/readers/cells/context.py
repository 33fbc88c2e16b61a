"""One vocabulary for what NLP tools say about a mention, whether in a column, a modifier or an attribute.

Each word stands for facts, such as `negated` or `family`. Where the facts about a mention disagree, doubt wins.
"""

import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

from phenospark.config.inputs import SOURCE_NAME
from phenospark.readers.cells.words import NO, YES, Unusable, section_name, word
from phenospark.tables.inputs import KINDS

Words = dict[str, frozenset[str]]
Translations = Mapping[str, Mapping[str | None, str]]

# The values of our columns, from the most doubtful to the least.
FACTS = {
    "experiencer": ["family", "other", "patient"],
    "certainty": ["hypothetical", "low", "moderate", "high"],
    "temporality": ["future", "past", "current"],
}
DOUBTS = {"negated", "family", "other", "hypothetical", "low", "future"}


def _key(value: Any) -> str | None:
    """`FamilyHistoryOf` is `family history of`. A bare sign such as `+` is a word too."""
    if (text := word(value)) is not None:
        return re.sub(r"(?<=[a-z]) ", "", text)
    sign = str(value).strip()
    return sign if len(sign) == 1 else None


def _words(**listed: str) -> Words:
    """A keyword names the facts, joined by underscores, that its comma-separated words state."""
    stated = {facts: frozenset(facts.split("_")) - {"nothing"} for facts in listed}
    return {_key(one) or "": stated[facts] for facts, words in listed.items() for one in words.split(",")}


# These mean the same under any name.
PLAIN = _words(
    negated="""negated, negative, neg, absent, denied, denies, ruled out, not present, negated existence,
        definite negated existence, probable negated existence""",
    family="""family, family member, family history, positive family history, relative, fh, fhx, mother, father, parent,
        parents, sister, brother, sibling, siblings, son, daughter, grandmother, grandfather, grandparent, aunt, uncle,
        cousin, niece, nephew, mom, dad""",
    family_past="family history of",
    family_negated="no family history",
    other="""someone else, associated with someone else, nonpatient, not patient, donor, donor other,
        donor family member, spouse, wife, husband, partner, friend""",
    low="""low certainty, very low certainty, uncertain, possible, unlikely, doubtful, suspected, questionable,
        rule out, r o, cannot evaluate, unestablished, hedged, possible existence""",
    hypothetical="hypothetical, conditional",
    past="historical, history of, past history",
    high="high certainty",
    moderate="moderate certainty, medium certainty, probable, probable existence",
)
AFFIRMED = "affirmed, positive, pos, present, asserted, not negated, definite existence"
BLANK = _words(nothing="-, ., ?")
NEGATED = _words(negated=f"{YES}, ✓", affirmed=f"{NO}, {AFFIRMED}")
EXPERIENCER = _words(patient="patient, self, pt", family="child", other="other, others")
CERTAINTY = _words(
    high="high, certain, definite, confirmed",
    high_affirmed=AFFIRMED,
    moderate="moderate, medium, likely",
    low="low, ?",
    hypothetical="generic, general, prevention, risk, ignore",
    negated="no",
)
TEMPORALITY = _words(
    current="current, present, recent, now, new, active, ongoing, overlap",
    past="past, history, previous, prior, resolved, before, end, before overlap",
    future="future, planned, after, hypothetical",
)
# MedLEE's and MedTagger's; MedCAT's, whose `Other` is whatever is not affirmed; and those of problem lists and orders.
STATUS = _words(
    affirmed="affirmed, confirmed",
    low="other, unconfirmed, differential",
    negated="refuted, entered in error, erroneous, deleted",
    hypothetical="cancelled, canceled, not done",
)


class Attribute(NamedTuple):
    names: list[str]  # besides its own
    words: Words
    is_open: bool = False  # a word that is not known is unknown, and does not reject the row


def _flag(names: str, yes: str, no: str = "nothing", **others: str) -> Attribute:
    return Attribute(names.split(), _words(**{yes: f"{YES}, ✓", no: NO}) | _words(**others))


ATTRIBUTES = {
    "negated": Attribute(["negation", "is_negated", "negex", "neg"], NEGATED),
    # cTAKES and YTEX write 0 where no annotator has set it.
    "polarity": Attribute([], _words(negated="-1, -1.0, -", affirmed=f"1, 1.0, +, {AFFIRMED}", nothing="0, 0.0")),
    "presence": Attribute(
        ["is_present", "affirmed", "is_affirmed"], _words(affirmed=f"{YES}, {AFFIRMED}, confirmed", negated=NO)
    ),
    "assertion": Attribute(["assertion_status"], TEMPORALITY | CERTAINTY | _words(hypothetical="hypothetical")),
    "status": Attribute([], TEMPORALITY | STATUS, is_open=True),
    "experiencer": Attribute(["subject"], EXPERIENCER),
    "certainty": Attribute([], CERTAINTY),
    "temporality": Attribute([], TEMPORALITY),
    "term_temporal": Attribute([], TEMPORALITY, is_open=True),
    "term_exists": _flag("", "exists", "missing"),
    "family": _flag("is_family family_history", "family", "unrelated"),
    "uncertain": _flag("is_uncertain uncertainty possible is_possible", "low", nothing="certain"),
    "rule_out": _flag("", "low"),
    "hypothetical": _flag("is_hypothetical hypothesis", "hypothetical"),
    "conditional": _flag("is_conditional", "hypothetical"),
    "generic": _flag("is_generic general", "hypothetical"),
    "historical": _flag("is_historical history_of history", "past"),
}
COLUMNS = {name: attribute.names for name, attribute in ATTRIBUTES.items()} | {
    "term_modifiers": [],
    "section": ["section_name", "section_title", "section_category", "section_concept_id", "segment_id"],
}
SOURCE_COLUMNS = ["source", "source_kind"]
GIVEN_COLUMNS = [*COLUMNS, *SOURCE_COLUMNS]

MODIFIER = re.compile(r"""(?<![\w ])([\w ]+?)["']?\s*[=:]\s*(\[[^\]]*\]|[^,;|}]*)""")
MODIFIER_NAMES = {_key(one): name for name, attribute in ATTRIBUTES.items() for one in [name, *attribute.names]} | {
    "temporal": "term_temporal",
    "time": "term_temporal",
}
TRIGGERS = {"neg": "negated", "con": "hypothetical", "unc": "low"}  # CLAMP gives the trigger words, in brackets
CONTEXT_NAME = re.compile(
    r"negat|negex|assertion|polarity|experiencer|certain|hypothe|historical|temporality|affirm|speculat|hedge"
    r"|rule.? ?out|\b(neg|denied|denial|absent|presence|fhx?|hx|modifiers|meta anns|family(?! (name|id)\b))\b"
)


def known_facts(value: Any, words: Words) -> frozenset[str] | None:
    """None for a word that is not known."""
    key = _key(value)
    return next((one[key] for one in (words, PLAIN, BLANK) if key in one), None) if key else frozenset()


def _facts(name: str, value: Any, translations: Translations) -> frozenset[str]:
    own = translations.get(name) or translations.get("certainty" if name == "assertion" else name, {})
    facts = known_facts(own.get(word(value), value), ATTRIBUTES[name].words)
    if facts is None and not ATTRIBUTES[name].is_open:
        raise Unusable(f"column {name}: a word that is not understood (translate it in input.values)")
    return facts or frozenset()


def _modifier_facts(modifiers: str, translations: Translations) -> Iterator[str]:
    """From `name=value` pairs, JSON, CLAMP's `NEG=[without]`, or bare words such as `Negated`."""
    for given, value in MODIFIER.findall(modifiers):
        name = translations.get("term_modifiers", {}).get(word(given), given)
        key = _key(name)
        if key in TRIGGERS and value.startswith("["):
            yield from [TRIGGERS[key]] if value != "[]" else []
        elif key == "sub":
            yield from known_facts(value, EXPERIENCER) or ["family"]
        elif key in MODIFIER_NAMES:
            yield from _facts(MODIFIER_NAMES[key], value, translations)
        elif names_context(name):
            raise Unusable(
                "column term_modifiers: a modifier that looks like context has a name that is not understood "
                "(translate the name in input.values.term_modifiers)"
            )
    for bare in re.split(r"[,;|]", MODIFIER.sub("", modifiers)):
        yield from PLAIN.get(_key(bare) or "", ())


def context_of(given: Mapping[str, Any], translations: Translations) -> dict[str, Any]:
    """Our context columns, from any of the columns that tools write."""
    facts: set[str] = set()
    for name, value in given.items():
        if name in ATTRIBUTES and value is not None:
            facts |= _facts(name, value, translations)
    if modifiers := given.get("term_modifiers"):
        facts.update(_modifier_facts(str(modifiers), translations))
    # OMOP's false covers negated, someone else and conditional: it means negated only if nothing else explains it.
    if "missing" in facts and not facts & DOUBTS:
        facts.add("negated")

    context: dict[str, Any] = {name: next((one for one in ours if one in facts), None) for name, ours in FACTS.items()}
    context["negated"] = "negated" in facts if facts & {"negated", "affirmed", "exists", "missing"} else None
    section = given.get("section")
    context["section"] = section_name(translations.get("section", {}).get(word(section), section))
    if context["experiencer"] is None and context["section"] == "family history":
        context["experiencer"] = "family"
    elif context["experiencer"] is None and "unrelated" in facts:
        context["experiencer"] = "patient"
    return context | _source_of(given.get("source"), given.get("source_kind"))


def _source_of(name: Any, kind: Any) -> dict[str, str | None]:
    if word(kind) not in (None, *KINDS):
        raise Unusable(f"column source_kind: neither {' nor '.join(KINDS)} nor empty")
    if word(name) and not re.fullmatch(SOURCE_NAME, str(name).strip()):
        raise Unusable("column source: not one word")
    return {"source": word(name) and str(name).strip(), "source_kind": word(kind)}


def names_context(name: str) -> bool:
    spaced = word(re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name)) or ""
    return bool(CONTEXT_NAME.search(spaced)) or MODIFIER_NAMES.get(_key(name), "term_temporal") != "term_temporal"


def states_context(values: Iterable[str | None]) -> bool:
    """Whether a column's values are mostly words of context, and one is a doubt. The odd `mother` in a text is not."""
    pieces = (piece for value in values if value for piece in re.split(r"[,;|=:]", value[:200]))
    keys = {_key(piece) for piece in pieces} - {None}
    known = keys & {*PLAIN, *NEGATED, *EXPERIENCER, *CERTAINTY, *TEMPORALITY, *MODIFIER_NAMES}
    return any(PLAIN.get(key or "", frozenset()) & DOUBTS for key in known) and 2 * len(known) >= len(keys)
