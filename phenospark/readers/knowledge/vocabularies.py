"""One name for each vocabulary of codes, however OMOP, an ontology or a site spells it. It is MRCONSO's."""

import re
from functools import lru_cache

from phenospark.readers.files.layout import squeezed

# The vocabularies of OMOP's CONCEPT table, under their names in MRCONSO.
OMOP_VOCABULARIES = {
    "SNOMED": "SNOMEDCT_US",
    "RxNorm": "RXNORM",
    "LOINC": "LNC",
    "ICD10CM": "ICD10CM",
    "ICD10": "ICD10",
    "ICD9CM": "ICD9CM",
    "ICD10PCS": "ICD10PCS",
    "MeSH": "MSH",
    "MedDRA": "MDR",
    "CPT4": "CPT",
    "HCPCS": "HCPCS",
    "ATC": "ATC",
    "NCIt": "NCI",
    "HPO": "HPO",
}
SPELLINGS = {squeezed(name): sab for name, sab in OMOP_VOCABULARIES.items()} | {
    **dict.fromkeys(["snomedct", "snomedctus", "sct", "sctid"], "SNOMEDCT_US"),
    "icd9": "ICD9CM",
    "icd10who": "ICD10",
    "rxcui": "RXNORM",
    "umlscui": "UMLS",
    **dict.fromkeys(["ordo", "orpha"], "ORPHANET"),
}
# Where to look next, since sites say ICD10 for any of its kinds.
AKIN = {"ICD10": ["ICD10CM", "ICD10PCS"], "ICD10CM": ["ICD10"], "ICD9CM": ["ICD9PROC"]}


@lru_cache(maxsize=10_000)
def vocabulary_name(given: str | None) -> str:
    """An ontology may add a release, as in SNOMEDCT_US_2023_03_01."""
    name = squeezed(re.sub(r"(_\d+){3}$", "", given or ""))
    return SPELLINGS.get(name, name.upper())


def usual_name(vocabulary: str) -> str:
    """As OMOP spells it, for a message."""
    return next((name for name, sab in OMOP_VOCABULARIES.items() if sab == vocabulary), vocabulary)
