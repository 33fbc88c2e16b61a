"""Tables of codes and results: telling them from NLP output by their columns, and reading them as mentions."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from phenospark.arrays import per_value, plain, strings, whole, with_columns
from phenospark.config import InputSettings
from phenospark.readers.cells import context, results
from phenospark.readers.cells.ids import mentioned_concepts, one_concept_a_row
from phenospark.readers.cells.values import converted, filled, text
from phenospark.readers.cells.words import word
from phenospark.readers.files.layout import Layout, squeezed
from phenospark.readers.mentions import clinical, omop
from phenospark.tables.inputs import CODE, RESULT

# A column that is named after its vocabulary, as `icd10` or `icd10_code`.
VOCABULARIES = {
    name.lower(): name
    for name in ("ICD10CM", "ICD10PCS", "ICD10", "ICD9CM", "ICD9", "SNOMED", "LOINC", "RxNorm", "NDC", "CPT4", "HCPCS")
}
OTHER_NAMES = {"snomed": ["snomed_ct"], "loinc": ["loinc_num"], "rxnorm": ["rxcui"], "cpt4": ["cpt", "cpt_code"]}
SYSTEMS = {  # as FHIR names them
    "hl7.org/fhir/sid/icd-10-cm": "ICD10CM",
    "hl7.org/fhir/sid/icd-10": "ICD10",
    "hl7.org/fhir/sid/icd-9-cm": "ICD9CM",
    "hl7.org/fhir/sid/ndc": "NDC",
    "snomed.info/sct": "SNOMED",
    "loinc.org": "LOINC",
    "www.nlm.nih.gov/research/umls/rxnorm": "RxNorm",
    "www.ama-assn.org/go/cpt": "CPT4",
}
CODE_NAMES = ["concept", "icd", "dx", "diagnosis", "procedure", "drug", "test", "lab", "billing"]
COLUMNS = {
    **clinical.COLUMNS,
    **{name: [f"{name}_code", *OTHER_NAMES.get(name, [])] for name in VOCABULARIES},
    "code": [f"{name}_code" for name in CODE_NAMES],
    "vocabulary": ["vocabulary_id", "code_system", "coding_system", "system", "terminology"],
    "icd_version": [],
    **results.COLUMNS,
}
# What a mention's own columns are called besides, in these tables.
MORE_NAMES = {
    "patient_id": ["subject_id", "patid", "member_id"],
    "note_date": [
        *clinical.DATES,
        *(f"{event}_date" for event in ("service", "dx", "diagnosis", "collection", "result", "event", "start")),
        *("date_of_service", "charttime", "start"),
    ],
    "name": ["code_name", "code_description", "test_name", "long_title"],
    "status": ["condition_status_source_value", "verification_status"],
}
CONCEPT_COLUMNS = ["cui", *clinical.TABLES, *VOCABULARIES, "code"]  # the first that a table has is read
NEVER_IN_NLP = {*clinical.TABLES, "range_low", "range_high", "reference_range", "abnormal_flag"}
FROM_NLP = {"note_id", "score", "sectname", *omop.COLUMNS, *context.COLUMNS} - {"status"}
VALUES = {"value", "value_as_number"}
REMEMBERED_HEADERS = 1000
TRANSLATED = ["abnormal_flag", "value_as_concept_id"]


@dataclass(frozen=True)
class MentionLayout(Layout):
    """It has further columns in a table of codes or results, so that NLP output's `value` or `code` stays unread."""

    settings: InputSettings = field(default_factory=InputSettings)
    source: str | None = None
    _matches: dict[tuple[str, ...], dict[str, int]] = field(default_factory=dict, init=False)

    def match(self, header: Sequence[str]) -> dict[str, int]:
        if (key := tuple(header)) not in self._matches:
            if len(self._matches) > REMEMBERED_HEADERS:
                self._matches.clear()
            found = self._match_as_coded(header)
            found = found if self.is_coded(found) else super().match(header)
            is_ours = "source_kind" in found or "source" in self.renamed  # anyone else's `source` may be anything
            self._matches[key] = {name: place for name, place in found.items() if name != "source" or is_ours}
        return self._matches[key]

    def _match_as_coded(self, header: Sequence[str]) -> dict[str, int]:
        columns = {name: [*others, *MORE_NAMES.get(name, [])] for name, others in self.columns.items()}
        columns["cui"] = [name for name in columns["cui"] if name != "code"]
        renamed = self.renamed
        if clinical.is_clinical(header):  # a column map may be meant for the other inputs
            renamed = {ours: theirs for ours, theirs in renamed.items() if squeezed(theirs) in map(squeezed, header)}
        found = Layout(columns | COLUMNS, self.required, renamed, ignored=self.ignored).match(header)

        concepts = sorted((name for name in CONCEPT_COLUMNS if name in found), key=lambda name: name not in renamed)
        concept, *unread = concepts or ["cui"]
        if concept not in clinical.TABLES:
            unread += clinical.COLUMNS
        if concept != "code" and not (concept == "cui" and renamed.keys() & {"cui", "vocabulary"}):
            unread += ["vocabulary", "icd_version"]  # a concept id is no code of the vocabulary that it comes from
        if not found.keys() & VALUES:
            unread += ["operator"]
        return {name: place for name, place in found.items() if name not in unread}

    def is_coded(self, columns: Collection[str]) -> bool:
        """From our names for a table's columns."""
        own, names = self.settings.source(self.source), set(columns)
        if own.kind or own.vocabulary:
            return own.kind != "notes"
        if names & NEVER_IN_NLP or names & self.renamed.keys() & COLUMNS.keys() or ("flag" in names and names & VALUES):
            return True
        if "source_kind" in names or "note_id" in names:
            return False
        return bool(names & VOCABULARIES.keys() or (not names & FROM_NLP and (self.source or names & COLUMNS.keys())))

    def missing(self, found: Collection[str]) -> list[str]:
        if clinical.TABLES.keys() & set(found):
            return []
        has_concept = any(name in found for name in CONCEPT_COLUMNS) and "cui" not in self.renamed
        return super().missing([*found, "cui"] if has_concept else found)

    def unread(self, header: Sequence[str]) -> list[int]:
        places = super().unread(header)
        if not clinical.is_clinical(header):
            return places
        return [place for place in places if not clinical.OTHER_COLUMNS.search(squeezed(header[place]))]

    def described(self, header: Sequence[str]) -> str:
        return ("codes or results; " if self.is_coded(self.match(header)) else "") + super().described(header)


def from_coded(table: pa.Table, layout: MentionLayout) -> pa.Table:
    """Raw mentions of no note, with `source`, `source_kind`, `is_result` and every column of a result."""
    own, nothing = layout.settings.source(layout.source), pa.nulls(len(table), pa.string())
    given = dict.fromkeys([*results.COLUMNS, "vocabulary", "icd_version", "problem"], nothing)
    given |= {name: whole(table[name]) for name in table.column_names}
    is_note = np.zeros(len(table), bool)
    if clinical.TABLES.keys() & given.keys():
        given, is_result = clinical.from_clinical(given, layout.settings.values.get("value_as_concept_id", {}))
    else:
        concept = next(name for name in CONCEPT_COLUMNS if name in given)
        given |= {"cui": given[concept], "vocabulary": _vocabulary(given, own.vocabulary or VOCABULARIES.get(concept))}
        of_results = results.COLUMNS.keys() & table.column_names
        is_result = np.any([is_note, *(filled(given[name]) for name in of_results)], axis=0)
        if "note_id" in given and not (own.kind or own.vocabulary) and concept == "cui":  # mentions and results in one
            is_note = ~is_result
        elif own.kind != "codes":  # an empty value is a result that is not back yet
            is_result[:] = own.kind == "results" or bool(of_results)

    kinds = strings([CODE, RESULT]).take(pa.array(is_result.astype(np.int8), mask=is_note))
    read = {
        "source": given.get("source", per_value(kinds, lambda kind: kind and f"{kind}s", pa.string())),
        "source_kind": kinds,
        "is_result": is_result,
    }
    for name in ("note_id", "note_version"):
        if name in given and is_note.any():
            read[name] = pc.if_else(is_note, plain(given[name]), None)
    if "status" in given:  # `Other` is a doubt only in MedCAT
        read["status"] = per_value(
            text(given["status"]), lambda one: None if word(one) == "other" else one, pa.string()
        )
    kept = {name: column for name, column in given.items() if name not in ("note_id", "note_version")}
    return _with_vocabularies(one_concept_a_row(pa.table(kept | read)))


def _vocabulary(given: dict[str, pa.Array], constant: str | None) -> pa.Array:
    def named(system: str | None, version: str | None) -> str | None:
        if system:
            return SYSTEMS.get(system.partition("://")[2].rstrip("/"), system)
        return version and f"ICD{version.upper().removeprefix('ICD').strip('- ')}"

    if constant:
        return pa.repeat(constant, len(given["file"]))
    return converted([text(given[name]) for name in ("vocabulary", "icd_version")], named, pa.string())[0]


def _with_vocabularies(table: pa.Table) -> pa.Table:
    """Each `cui` as `VOCABULARY:CODE`, where the row has a vocabulary and the code has none."""

    def full(code: str | None, vocabulary: str | None) -> str | None:
        return f"{vocabulary}:{code}" if code and vocabulary and ":" not in code else code

    codes, problems = mentioned_concepts(table["cui"])  # now, since a prefix would hide what is wrong with a code
    cuis, _ = converted([codes, table["vocabulary"]], full, pa.string())
    return with_columns(table, cui=cuis, problem=pc.coalesce(whole(table["problem"]), problems))
