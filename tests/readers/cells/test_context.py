import pyarrow as pa
import pytest

from phenospark.errors import InputError
from phenospark.readers.mentions.mention import NO_CONCEPT
from tests.helpers import read, source
from tests.readers.writers import SAVED

COLUMNS = ["negated", "experiencer", "certainty", "temporality"]


def context(content, **settings):
    [mention], [] = read(content, **settings)
    return {name: mention[name] for name in COLUMNS if mention[name] is not None}


def table(said):
    return f"cui,{','.join(said)}\nC1,{','.join(said.values())}\n"


def modifiers(said):
    return f'cui,term_modifiers\nC1,"{",".join(f"{name}={value}" for name, value in said.items())}"\n'


@pytest.mark.parametrize("written", [table, modifiers])
@pytest.mark.parametrize(
    ("said", "expected"),
    [
        # cTAKES and YTEX
        ({"polarity": "-1", "uncertainty": "0", "subject": "patient"}, {"negated": True, "experiencer": "patient"}),
        ({"polarity": "1.0", "uncertainty": "1"}, {"negated": False, "certainty": "low"}),
        ({"polarity": "0", "conditional": "false", "generic": "true"}, {"certainty": "hypothetical"}),
        ({"subject": "family_member", "historyOf": "1"}, {"experiencer": "family", "temporality": "past"}),
        ({"subject": "donor_family_member"}, {"experiencer": "other"}),
        # CLAMP
        ({"Assertion": "absent"}, {"negated": True}),
        ({"assertion": "present"}, {"negated": False, "certainty": "high"}),
        ({"assertion": "associated_with_someone_else"}, {"experiencer": "other"}),
        # MedTagger
        (
            {"certainty": "Possible", "status": "FamilyHistoryOf", "experiencer": "Patient"},
            {"experiencer": "family", "certainty": "low", "temporality": "past"},
        ),
        ({"certainty": "Negated", "experiencer": "Others"}, {"negated": True, "experiencer": "other"}),
        # MedCAT
        ({"Status": "Affirmed"}, {"negated": False}),
        ({"Status": "Other"}, {"certainty": "low"}),
        ({"Presence": "False"}, {"negated": True}),
        ({"Presence": "Hypothetical"}, {"certainty": "hypothetical"}),
        # medspaCy
        (
            {"is_negated": "False", "is_uncertain": "True", "is_family": "False", "is_historical": "True"},
            {"negated": False, "experiencer": "patient", "certainty": "low", "temporality": "past"},
        ),
        # OMOP's conventions
        ({"general": "true"}, {"certainty": "hypothetical"}),
        ({"certainty": "undef", "subject": "spouse"}, {"experiencer": "other"}),
        ({"Rule_out": "true"}, {"certainty": "low"}),
        # Doubt wins, and a status that says nothing of context is none.
        ({"negated": "no", "assertion": "absent", "status": "signed"}, {"negated": True}),
        ({"polarity": "-"}, {"negated": True}),
    ],
)
def test_what_tools_write_reads_alike_in_columns_and_in_modifiers(written, said, expected):
    assert context(written(said)) == expected


def test_modifiers_may_be_bare_words():
    assert context("cui,term_modifiers\nC1,NEGATED_EXISTENCE;FAMILY\n") == {"negated": True, "experiencer": "family"}


def test_a_modifier_that_may_be_context_rejects_its_row_until_its_name_is_translated():
    content = modifiers({"neg_flag": "1", "dose": "5"})
    assert "input.values.term_modifiers" in read(content)[1][0]["reason"]
    assert context(content, values={"term_modifiers": {"neg_flag": "negated"}}) == {"negated": True}


def test_a_translation_of_certainty_holds_for_an_assertion():
    assert context("cui,assertion\nC1,A\n", values={"certainty": {"a": "absent"}}) == {"negated": True}


@pytest.mark.parametrize("name", ["neg_flag", "NegationStatus", "is_negated", "fam_hx", "meta_anns.Status.value"])
def test_an_unread_column_that_is_named_like_context_stops_the_run(name):
    content = f"cui,negated,{name}\nC1,0,1\n"
    with pytest.raises(InputError, match=f"column {name} is not read.*input.unused_columns"):
        read(content)
    assert context(content, unused_columns=[name]) == {"negated": False}
    assert context(content, columns={"negated": name}, unused_columns=["negated"]) == {"negated": True}


def test_ordinary_columns_do_not_stop_it():
    assert context("cui,family_name,time,temporal_lobe,nlp_system\nC1,Lee,10:30,left,x\n") == {}


@pytest.mark.parametrize("write", SAVED.values(), ids=SAVED)
@pytest.mark.parametrize("values", [["present", "absent"], ["Patient", "FAMILY_MEMBER"], ["{}", '{"negated": true}']])
def test_an_unread_column_that_holds_context_stops_the_run(write, values):
    content = write(pa.table({"cui": ["C1", "C2"], "attr": values}))
    with pytest.raises(InputError, match="column attr is not read, and by its values"):
        read(content)
    assert len(read(content, unused_columns=["attr"])[0]) == 2
    assert len(read(write(pa.table({"cui": ["C1", "C2"], "Covered Text": values})))[0]) == 2


def test_a_folder_that_holds_context_stops_it_too():
    with pytest.raises(InputError, match="column kind is not read"):
        read(source(SAVED["parquet"](pa.table({"cui": ["C1"]})), "/in/kind=negated/part-0"))


def test_the_semantic_table_of_ctakes():
    header = "Semantic Group|Semantic Type|Section|Span|Negated|Uncertain|Generic|CUI|Preferred Text|Document Text"
    row = "Disorder|Disease or Syndrome|SIMPLE_SEGMENT|4,9|true|true|false|C0004096|Asthma|asthma"
    assert context(f"{header}\n{row}\n".replace("|", "  | ")) == {"negated": True, "certainty": "low"}


def test_the_text_output_of_clamp():
    rows = ["Start|End|Semantic|CUI|Assertion|Entity", '3|9|problem|C0004096 SNOMEDCT_US[1, 2]|absent|"asthma']
    rows += ["0|2|NEG|null|null|no", "12|19|drug|RxNorm=[3], Generic=[3]|present|a pill"]
    [mention], rejects = read("\n".join(rows).replace("|", "\t"))
    assert (mention["cui"], mention["negated"], mention["semantic_type"]) == ("C0004096", True, "problem")
    assert [reject["reason"] for reject in rejects] == [NO_CONCEPT] * 2
