import pytest

from phenospark import cli
from phenospark.config import PaperSettings, Settings, VectorSettings
from phenospark.config.loading import make_settings, parse_config
from phenospark.errors import InputError
from tests.helpers import ROOT


def loaded(text, flags=None):
    return make_settings(parse_config(text.encode(), "c.yaml"), flags)


def test_a_config_as_people_type_it():
    text = (
        "\ufeffMethod: Paper\r\nmentions: in\r\nphenotypes:\r\n- {name: NO, seeds: 007}\r\ncalibrated:\r\n  cutoff:"
        " 0,5\r\n  Subtypes: no\r\ninput:\r\n"
    )
    settings = loaded(text)
    assert (settings.method, settings.mentions, settings.calibrated.cutoff, settings.calibrated.subtypes) == (
        "paper",
        ["in"],
        0.5,
        False,
    )
    assert (settings.phenotypes[0].name, settings.phenotypes[0].seeds) == ("NO", ["007"])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("vectors: {dimension: 3}", "did you mean vectors.dimensions"),
        ("vectors: {dimensions: 0}", "vectors.dimensions: Input should be greater"),
        ("calibrated: {cutoff: nan}", "calibrated.cutoff"),
        ("method: paper\nmethod: map", "line 2: method is set twice"),
        ("a: [", "line 1"),
        ("- 1", "setting: value"),
        ("associations: {pairs: drug}", "two types with a colon"),
        ("input: {encoding: ansi-ish}", "encoding must be a name"),
        ("input: {columns: {patient_id: }}", "columns.patient_id is empty"),
        ("nightly: {as_of: 25/03/2024}", "nightly.as_of: write the date as YYYY-MM-DD"),
        ("mentions: " + "[" * 5000, "nested too deeply"),
    ],
)
def test_a_wrong_config_is_named(text, message):
    with pytest.raises(InputError, match=message):
        loaded(text)


def test_flags_win(tmp_path):
    (path := tmp_path / "c.yaml").write_text(
        "method: paper\nstore: a\nphenotypes: [{name: x, seeds: [1]}]\ncalibrated: {near: 3}"
    )
    arguments = [
        "label",
        "--config",
        str(path),
        "--method",
        "MAP",
        "--cutoff",
        "0.5",
        "--seed",
        "y=2",
        "--seed",
        "y=3",
        "--seed",
        "4",
    ]
    settings = cli.settings_from(vars(cli.build_parser().parse_args(arguments)))
    assert (settings.method, settings.store, settings.calibrated.cutoff, settings.calibrated.near) == (
        "map",
        "a",
        0.5,
        3,
    )
    assert [(one.name, one.seeds) for one in settings.phenotypes] == [("y", ["2", "3"]), ("4", ["4"])]


def test_the_example_configs():
    examples = {path.stem: loaded(path.read_text()) for path in (ROOT / "conf").glob("*.yaml")}
    assert examples["default"] == Settings()
    paper = examples["phenotyping_paper"]
    assert (paper.method, paper.vectors, paper.paper) == (
        "paper",
        VectorSettings(1000, 10, "patient"),
        PaperSettings(6, 3, 3, 0),
    )
    assert examples["associations_paper"].associations.method == "paper"
