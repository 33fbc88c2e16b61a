"""Words as people and tools spell them: unknown, yes and no, and the names of note sections."""

import re
import unicodedata
from functools import lru_cache
from typing import Any


class Unusable(Exception):
    """Why a row is rejected. It names the column, and never the value."""


def meanings(**words: str) -> dict[str, str]:
    """From each meaning's comma-separated words, to each word's meaning."""
    return {one.strip(): meaning for meaning, listed in words.items() for one in listed.split(",")}


UNKNOWN = {"", "null", "none", "na", "n a", "nan", "nat", "unknown", "unk", "not assessed", "undefined", "undef"}
YES, NO = "true, t, yes, y, 1, 1 0, x", "false, f, no, n, 0, 0 0"
YES_NO = meanings(yes=YES, no=NO)
SECTIONS = {
    word.strip(): name
    for name, words in {
        "history of present illness": "hpi, history present illness, present illness, history of the present illness, "
        "history of presenting illness, history of presenting complaint, hx of present illness",
        "chief complaint": "cc, chief complaints, presenting complaint, reason for admission, reason for visit",
        "hospital course": "brief hospital course, course in hospital, summary of hospital course, "
        "hospital course by problem, hospital course by system",
        "medications": "medication, meds, current medications, medications on admission, admission medications, "
        "home medications, medication list, current meds, home meds",
        "discharge medications": "discharge medication, discharge meds, medications on discharge, "
        "medications at discharge, dc meds, d c meds",
        "allergies": "allergy, drug allergies, allergies and adverse reactions, medication allergies",
        "family history": "fh, fhx, fam hx, family hx, famhx, family medical history, familyhistory, fmh",
        "past medical history": "pmh, pmhx, past history, medical history, past medical hx",
    }.items()
    for word in words.split(",")
}
NO_SECTION = {"tx", "ti", "ab", "ti ab", "text", "simple segment", "unknown section", "0"}
SECTION_WORDS = 10  # more is the section's text, which is never stored


@lru_cache(maxsize=100_000)
def word(value: Any) -> str | None:
    """Lower case, without punctuation or stray spaces; None for any spelling of unknown."""
    text = "" if value is None or value == "\\N" else unicodedata.normalize("NFKC", str(value))
    text = re.sub(r"^\s*[-\u2212](?=\d)", "minus ", text)
    text = " ".join(re.sub(r"[\W_]+", " ", text).lower().split())
    return None if text in UNKNOWN else text


def section_name(value: Any) -> str | None:
    text = re.sub(r"^report (.*) item$|^\d+ (?=[a-z])", r"\1", word(value) or "")
    if not text or text in NO_SECTION:
        return None
    for spelling in (text, text.rpartition(" ")[0] if text.rpartition(" ")[2] in SECTIONS else ""):  # "Name (HPI)"
        if spelling in SECTIONS or spelling in SECTIONS.values():
            return SECTIONS.get(spelling, spelling)
    if text.startswith(("family history", "family hx")) and "social" not in text:
        return "family history"
    return text if text.count(" ") < SECTION_WORDS else None
