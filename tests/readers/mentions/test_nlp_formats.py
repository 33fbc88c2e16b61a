import csv
import gzip
import json
import re
from collections import Counter
from functools import partial

import pytest
from hypothesis import given
from hypothesis import strategies as st

from phenospark.errors import InputError
from phenospark.readers.files import streams
from tests.helpers import read
from tests.readers import writers
from tests.readers.writers import Fact

WRITERS = {
    "mmi": writers.mmi,
    "mmi 2014": partial(writers.mmi, old=True),
    **{f"lite mmi, {n} fields": partial(writers.lite_mmi, fields=n) for n in (9, 10, 11)},
    "lite json": writers.lite_json,
    "metamap json": writers.metamap_json,
    "metamap xml": writers.metamap_xml,
    "medlee": writers.medlee,
    "xmi": writers.ctakes,
    "xcas": partial(writers.ctakes, xcas=True),
    "ytex": writers.ytex,
    "clamp xmi": writers.clamp_xmi,
    "clamp xmi, packed": partial(writers.clamp_xmi, packed=True),
    "medcat": writers.medcat,
    "note_nlp": writers.note_nlp,
}
FACTS = st.lists(
    st.builds(
        Fact,
        st.sampled_from(["C0000001", "C0000002", "C0000003"]),
        st.integers(1, 999),
        st.booleans(),
        st.text('ab é|,-"<&', min_size=1, max_size=8),
    ),
    min_size=1,
    max_size=12,
    unique_by=lambda fact: fact.start,
)
TWO = [Fact("C0000001", 1, False, "fever"), Fact("C0000002", 9, True, "cough")]


def found(*contents, **settings):
    mentions, rejects = read(*contents, **settings)
    assert not rejects
    return Counter((mention["cui"], mention["negated"]) for mention in mentions)


@pytest.mark.parametrize("name", WRITERS)
@given(facts=FACTS)
def test_random_mentions_are_read_back(name, facts):
    assert found(WRITERS[name](facts)) == Counter((fact.cui, fact.negated) for fact in facts)


@pytest.mark.parametrize("name", WRITERS)
def test_gzip_and_a_byte_order_mark_change_nothing(name):
    content = WRITERS[name](TWO).encode()
    assert (
        found(gzip.compress(content))
        == found(b"\xef\xbb\xbf" + content)
        == {
            ("C0000001", False): 1,
            ("C0000002", True): 1,
        }
    )


@pytest.mark.parametrize("name", WRITERS)
def test_a_truncated_file_is_refused(name):
    content = WRITERS[name](TWO)
    for cut in (content[: content.rindex("C0000002") + 4], gzip.compress(content.encode())[:-12]):
        with pytest.raises(InputError, match="truncated"):
            read(cut)


@pytest.mark.parametrize(
    "content", [writers.metamap_xml(TWO).replace("</MMOs>", ""), '{"AllDocuments":[', writers.metamap_json(TWO)[:-3]]
)
def test_a_run_that_never_closed_its_output_is_refused(content):
    with pytest.raises(InputError, match="truncated"):
        read(content)


@pytest.mark.parametrize("write", [writers.mmi, writers.metamap_json, writers.metamap_xml, writers.lite_json])
def test_a_note_delivered_twice_counts_once(write):
    once = found(write(TWO))
    assert found(write(TWO), write(TWO)) == found(write(TWO) + write(TWO)) == once
    assert found(write(TWO), write(TWO, note="n2")) == once + once
    assert found(write(TWO, note="00000000"), write(TWO, note="00000000")) == once + once


def mmi_line(triggers, positions, types="dsyn"):
    listed = ",".join(f'"Pain"-tx-1-"pain"-noun-{flag}' for flag in triggers)
    return f"n1|MMI|5.18|Pain|C0030193|[{types}]|[{listed}]|TX|{positions}|\n"


@pytest.mark.parametrize(
    ("line", "negated"),
    [
        (mmi_line("0", "7/5,20/5"), [False]),
        (mmi_line("1", "[7/5],[40/5]"), [True, True]),
        (mmi_line("0", "[7/5,20/5],[40/5,60/5]"), [False, False]),
        (mmi_line("00", "7/5;7/5"), [False]),
        (mmi_line("01", "[7/5],[40/5];[7/5],[40/5]"), [None, None]),
        (mmi_line("0", "7/5", types="phsu"), [None]),
        ('n1|MM|5|Pain|C0030193|[sosy]|["Pain"-tx-1-"pain","Pain"-tx-2-"pain"]|TX|61:9|94:12\n', [None, None]),
        ('n1|MMI|0.46|Pain|C0030193|[sosy]|"Pain"-text-0-"chest\npain"-NN-1|text|4/10|\n', [True]),
    ],
)
def test_mmi_positions_and_flags(line, negated):
    mentions, rejects = read(line)
    assert ([mention["negated"] for mention in mentions], rejects) == (negated, [])
    assert {mention["score"] for mention in mentions} == {None}


def test_a_damaged_mmi_line_is_a_reject_with_its_line():
    mentions, [reject] = read(mmi_line("0", "7/5") + "n1|MMI|oops\n" + mmi_line("0", "9/5"))
    assert (len(mentions), reject["line"]) == (2, 2)


def test_metamap_scores_become_fractions():
    assert {mention["score"] for mention in read(writers.metamap_json(TWO), writers.metamap_xml(TWO, "n2"))[0]} == {
        0.861
    }


def test_xml_without_flags_takes_negation_from_its_list():
    listed = "<Negations><Negation><Spans><Span><StartPos>9</StartPos><SpanLen>5</SpanLen></Span></Spans></Negation>"
    content = re.sub("<Negated>.</Negated>", "", writers.metamap_xml(TWO))
    content = content.replace("<MMO>", f"<MMO>{listed}</Negations>")
    assert found(content) == {("C0000001", None): 1, ("C0000002", True): 1}


def test_a_missing_negation_key_is_unknown():
    assert found(writers.lite_json(TWO[:1]).replace('"negated": false,', "")) == {("C0000001", None): 1}


@pytest.mark.parametrize(
    ("modifiers", "expected"),
    [
        ('<status v = "no family history"/>', (True, "family", None)),
        ('<family v = "mother"/>', (False, "family", None)),
        ('<status v = "past history"/>', (False, "patient", "past")),
        ('<sectname v = "report family history item"/>', (False, "family", None)),
    ],
)
def test_medlee_modifiers(modifiers, expected):
    [mention], _ = read(writers.medlee(TWO[:1]).replace("<bodyloc", f"{modifiers}<bodyloc"))
    assert (mention["negated"], mention["experiencer"], mention["temporality"]) == expected


def test_a_flat_medlee_table():
    table = (
        "note_id,code,certainty,status,family,sectname\nn,UMLS:C0000001_a^UMLS:C0000002_b,no,,,report hpi"
        " item\nn,C0000003,rule out,history,aunt,\n"
    )
    rows = [(m["cui"], m["negated"], m["experiencer"], m["certainty"], m["section"]) for m in read(table)[0]]
    hpi = "history of present illness"
    assert rows == [
        ("C0000001", True, "patient", None, hpi),
        ("C0000002", True, "patient", None, hpi),
        ("C0000003", False, "family", "low", None),
    ]


@pytest.mark.parametrize(
    ("exists", "modifiers", "expected"),
    [
        ("", "", (None, None, None)),
        ("N", "", (True, None, None)),
        ("N", "negated=no,subject=family", (False, "family", None)),
        ("", "certainty=Negated,experiencer=Patient,status=Present", (True, "patient", None)),
        ("False", "CON=[if]", (False, None, "hypothetical")),
        ("False", "NEG=[without], CON=[if]", (True, None, "hypothetical")),
        ("", "Negated=True", (True, None, None)),
        ("Y", "negation=False;family=True", (False, "family", None)),
        ("", '{""negated"": true, ""experiencer"": ""other""}', (True, "other", None)),
    ],
)
def test_omop_modifier_styles(exists, modifiers, expected):
    [mention], _ = read(f'note_id,note_nlp_concept_id,term_exists,term_modifiers\n1,201826,{exists},"{modifiers}"\n')
    assert (mention["negated"], mention["experiencer"], mention["certainty"]) == expected


@pytest.mark.parametrize("emoji", ["&#55357;&#56842;", "&#xD83D;&#xde0a;", "&#x1;", "😊"])
def test_an_emoji_in_the_text_of_an_xmi_changes_nothing(emoji):
    content = writers.ctakes(TWO).replace("</xmi:XMI>", f'<c:Sofa sofaString="Better {emoji}"/></xmi:XMI>')
    assert found(content) == {("C0000001", False): 1, ("C0000002", True): 1}


def test_half_an_emoji_in_json_changes_nothing():
    assert found(writers.lite_json(TWO[:1]).replace("Name", "\\ud83d")) == {("C0000001", False): 1}


def test_the_placeholder_of_ctakes_names_no_note():
    content = writers.ctakes(TWO).replace("</xmi:XMI>", '<c:DocumentID documentID="UnknownDocument1"/></xmi:XMI>')
    notes = {mention["note_id"] for mention in read(content, content + content)[0]}
    assert notes == {"/in/p1/note0.txt", "/in/p1/note1.txt", "/in/p1/note1.txt#2"}


def test_a_note_without_concepts_is_empty_and_no_error():
    empty = [writers.ctakes([]).replace("></", '><c:DocumentID documentID="C1234567"/></'), writers.medcat([])]
    assert found(writers.ctakes(TWO[:1]), writers.metamap_xml([], "C1234567"), *empty) == {("C0000001", False): 1}


def test_ytex_keeps_the_sense_that_it_chose():
    content = writers.ytex(TWO[:1]).replace('"2" code="C0000001"', '"2" code="C0000009" disambiguated="true"')
    assert found(content) == {("C0000009", False): 1}


@pytest.mark.parametrize(
    ("tag", "column", "value"),
    [("NEG", "negated", True), ("problem::SUB", "experiencer", "family"), ("condition", "certainty", "hypothetical")],
)
def test_a_modifier_of_clamp_is_tied_by_a_relation(tag, column, value):
    tied = (
        f'<t:Sofa sofaString="aunt"/><t:ClampNameEntityUIMA xmi:id="8" begin="0" end="4" semanticTag="{tag}"/>'
        '<t:ClampRelationUIMA xmi:id="9" entFrom="1" entTo="8" semanticTag="hasAttr"/></xmi:XMI>'
    )
    [mention], [] = read(writers.clamp_xmi(TWO[:1]).replace("</xmi:XMI>", tied))
    assert mention[column] == value


ENTITIES = {
    "0": {"cui": "C0000001", "acc": 0.75, "meta_anns": {"Status": {"value": "Other"}}},
    "1": {"cui": "C0000002", "acc": -1, "meta_anns": {"Subject": {"value": "Other"}, "Time": {"value": "Past"}}},
}


@pytest.mark.parametrize(
    ("content", "note", "patient"),
    [
        ({"entities": ENTITIES, "tokens": []}, "/in/p1/note0.txt", "p1"),
        ({"n7": {"entities": ENTITIES}}, "n7", "p1"),
        ([{"patient_id": 12, "doc_id": "n7", "entities": ENTITIES}], "n7", "12"),
        ({"result": {"text": "Words.", "annotations": [ENTITIES], "success": True}}, "/in/p1/note0.txt", "p1"),
        ({"result": [{"annotations": {"entities": ENTITIES, "tokens": []}}]}, "/in/p1/note0.txt", "p1"),
    ],
)
def test_the_shapes_of_medcat(content, note, patient):
    columns = ["patient_id", "note_id", "score", "certainty", "experiencer", "temporality"]
    assert [[mention[name] for name in columns] for mention in read(json.dumps(content))[0]] == [
        [patient, note, 0.75, "low", None, None],
        [patient, note, None, None, "other", "past"],
    ]


@pytest.mark.parametrize(("acc", "score"), [("0.75", 0.75), ("1.0000001", 1), ("-1", None), ("n/a", None)])
def test_medcats_acc_is_read_when_it_is_text(acc, score):
    [mention], [] = read(json.dumps({"entities": {"0": {"cui": "C0000001", "acc": acc}}}))
    assert mention["score"] == score


def test_xml_entities_are_never_resolved(tmp_path):
    (secret := tmp_path / "secret").write_text("C0000009")
    doctype = f'<!DOCTYPE MMOs [<!ENTITY x SYSTEM "{secret.as_uri()}">]>'
    with pytest.raises(InputError, match="entities are never resolved"):
        read(doctype + writers.metamap_xml(TWO).replace("C0000001", "&x;"))


@pytest.mark.parametrize(
    "content", ["<medlee>" + "<a>" * 200 + "</a>" * 200 + "</medlee>", '[{"evlist":' + "[" * 50_000]
)
def test_deep_nesting_is_refused(content):
    with pytest.raises(InputError, match="nested"):
        read(content)


def test_an_oversized_record_is_refused(monkeypatch):
    monkeypatch.setattr(streams, "MAX_RECORD_BYTES", 1 << 18)
    with pytest.raises(InputError, match="over the limit"):
        read("<medlee>" + " " * (1 << 21) + "</medlee>")


@pytest.mark.parametrize(
    ("content", "named", "message"),
    [
        ("The patient is well.\n", None, "--format"),
        ("The patient is well.\n", "mmi", "no line of fielded MMI"),
        (writers.metamap_xml(TWO).replace("CandidateCUI", "Code"), None, "not understood"),
        (writers.medlee(TWO).replace("structured", "other"), None, "not understood"),
        (writers.metamap_xml(TWO).replace("Phrase", "Chunk"), None, "holds CUIs"),
        (writers.metamap_json(TWO).replace("MappingCandidates", "Chosen"), None, "holds CUIs"),
        (writers.ctakes(TWO).replace("ontologyConceptArr", "concepts"), None, "none has a concept"),
        (writers.ctakes(TWO).replace('xmi:id="1"', 'xmi:id="77"'), None, "element that is not there"),
        (writers.medcat(TWO).replace('"cui"', '"code"'), None, "not understood"),
    ],
)
def test_a_layout_that_is_not_understood_is_an_error(content, named, message):
    with pytest.raises(InputError, match=message):
        read(content, format=named)


@pytest.mark.shared
def test_every_sample_of_mentions_gives_its_counts(shared):
    with open(shared / "samples/SOURCES.tsv") as listing:
        samples = [
            row for row in csv.DictReader(listing, delimiter="\t") if not row["file"].startswith(("umls", "sem"))
        ]
    assert len(samples) >= 16
    for sample in samples:
        mentions, rejects = read((shared / "samples" / sample["file"]).read_bytes())
        assert {reject["reason"] for reject in rejects} <= {"the NLP tool gave no concept id"}, sample["file"]
        assert len(mentions) + len(rejects) == int(sample["mentions"]), sample["file"]
        flags = [mention["negated"] for mention in mentions]
        assert set(flags) == {None} if sample["negated"] == "n/a" else flags.count(True) == int(sample["negated"]), (
            sample["file"]
        )
