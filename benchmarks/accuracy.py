"""Rewrites the tables of docs/accuracy.md: python -m benchmarks.accuracy SHARED_FOLDER"""

import itertools
import sys
import tempfile
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq

from benchmarks import associations_accuracy
from docs.generate import fill, markdown
from phenospark.config import CalibratedSettings, Phenotype, Settings
from phenospark.evaluation.comparison import compare
from phenospark.evaluation.metrics import MEAN
from phenospark.pipeline.stages import Stages
from phenospark.pipeline.workspace import Workspace
from phenospark.readers import lists
from phenospark.synthetic import Hospital

METHODS = ["calibrated", "paper", "any_mention", "seed_or_subtype", "rule_of_two", "phenorm", "map"]
HEADLINE = ["auroc", "auprc", "f1"]
WITHOUT = {
    "subtypes": {"subtypes": False},
    "neighbours by vector": {"near": 0},
    "neighbours by knowledge": {"known": 0},
    "record length": {"record_length": False},
    "the estimated naming rate (fixed at 0.95)": {"naming_rate": 0.95},
}
GRID = [
    {"cutoff": cutoff, "near_spread": spread}
    for cutoff, spread in itertools.product([0.25, 0.35, 0.5], [0.1, 0.15, 0.3])
]


@dataclass
class DataSet:
    mentions: Path
    knowledge: Path
    gold: Path
    seeds: dict[str, list[str]]

    def __post_init__(self) -> None:
        self.stages = Stages(Workspace(Settings()), [str(self.mentions)], [str(self.knowledge)])
        self.labels = lists.read_gold(lists.open_list(str(self.gold)), list(self.seeds))[0]

    def measured(self, method: str = "calibrated", **settings: object) -> dict:
        """By phenotype and metric. The gold reaches only `compare`."""
        self.stages.work.settings = Settings(method=method, calibrated=CalibratedSettings(**settings))
        model = self.stages.fit([Phenotype(name, seeds) for name, seeds in self.seeds.items()])
        rows = compare(self.stages.corpus, [model], self.labels, 0)[0].to_pylist()
        return {(row["phenotype"], row["metric"]): row for row in rows}


def shown(row: dict | None, interval: bool = False) -> str:
    if not row or row["value"] is None:
        return "–"
    return f"{row['value']:.3f}" + (f" ({row['value_low']:.2f}–{row['value_high']:.2f})" if interval else "")


def synthetic(folder: Path, marked: bool) -> DataSet:
    hospital = Hospital(patients=10_000, mark_experiencer=marked, random_seed=2)  # not the demo's patients
    paths = [folder / f"{name}_{marked}.parquet" for name in ("mentions", "knowledge", "gold")]
    for path, table in zip(
        paths, [pa.concat_tables(hospital.mentions()), hospital.knowledge(), hospital.gold()], strict=True
    ):
        pq.write_table(table, path)
    return DataSet(*paths, {"disease_0": [hospital.concept_id(0)]})


def without_context(data: DataSet, folder: Path) -> DataSet:
    text = pyarrow.csv.ConvertOptions(column_types={"patient_id": pa.string()})
    path = folder / f"{data.mentions.parent.name}.parquet"
    pq.write_table(pyarrow.csv.read_csv(data.mentions, convert_options=text).drop_columns("negated"), path)
    return replace(data, mentions=path)


def held_out(real: dict[str, DataSet]) -> list[list[str]]:
    """Choose from the grid on the other seeds' phenotypes, and score the one left out."""
    keys = [(name, phenotype) for name, data in real.items() for phenotype in data.seeds]
    results = [{name: data.measured(**settings) for name, data in real.items()} for settings in GRID]
    f1 = np.array([[result[name][phenotype, "f1"]["value"] for name, phenotype in keys] for result in results])
    seeds, sets = np.array([real[name].seeds[one][0] for name, one in keys]), np.array([name for name, _ in keys])
    left_out = np.array([f1[f1[:, seeds != seed].mean(axis=1).argmax(), column] for column, seed in enumerate(seeds)])
    means = {name: f1[:, sets == name].mean(axis=1) for name in real}
    return [
        [name, f"{left_out[sets == name].mean():.3f}", f"{m.min():.3f}", f"{m.max():.3f}"] for name, m in means.items()
    ]


def tables(data: Path, folder: Path) -> dict[str, str]:
    real = {}
    for name in ("eicu", "codiesp"):
        gold = data / name / "gold.csv"
        real[name] = DataSet(
            data / name / "mentions.csv.gz", data / "triples_mesh.csv.gz", gold, lists.read_seeds(str(gold))
        )
    sets = real | {
        "synthetic, family history marked": synthetic(folder, True),
        "synthetic, unmarked": synthetic(folder, False),
    }
    found = {(name, method): one.measured(method) for name, one in sets.items() for method in METHODS}
    main = [
        [
            *key,
            *(shown(values[MEAN, m], True) for m in HEADLINE),
            *(shown(values.get((MEAN, m))) for m in ("brier", "calibration_error")),
        ]
        for key, values in found.items()
    ]
    each = [
        [
            name,
            phenotype,
            *(shown(found[name, "calibrated"][phenotype, m]) for m in HEADLINE),
            shown(found[name, "seed_or_subtype"][phenotype, "f1"]),
        ]
        for name, one in real.items()
        for phenotype in one.seeds
    ]
    ablated = {"nothing": [found[name, "calibrated"] for name in real]}
    ablated |= {"negation": [without_context(one, folder).measured() for one in real.values()]}
    ablated |= {label: [one.measured(**settings) for one in real.values()] for label, settings in WITHOUT.items()}
    ingredients = [
        [label, *(" / ".join(shown(one[MEAN, m]) for m in HEADLINE) for one in results)]
        for label, results in ablated.items()
    ]
    return {
        "methods": markdown(["Data", "Method", "AUROC", "AUPRC", "F1", "Brier", "Calibration error"], main),
        "phenotypes": markdown(["Data", "Phenotype", "AUROC", "AUPRC", "F1", "F1 of seed or subtype"], each),
        "ingredients": markdown(["Without", *real], ingredients),
        "held out": markdown(["Data", "F1 when left out", "Worst of the grid", "Best of the grid"], held_out(real)),
        "associations": markdown(
            ["Data", "Rule", "Pairs with a truth", "Decided", "Right, of those", "F1"], associations_accuracy.rows(data)
        ),
    }


if __name__ == "__main__":
    page = Path(__file__).parent.parent / "docs/accuracy.md"
    with tempfile.TemporaryDirectory() as scratch:
        page.write_text(fill(page.read_text(), tables(Path(sys.argv[1]) / "data", Path(scratch))))
