"""How well each rule tells direct links from indirect ones, on NHANES and on samples from Bayesian networks."""

import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
from scipy import sparse

import phenospark
from benchmarks.bayes_nets import sample_network
from phenospark.associations import statistics
from phenospark.evaluation.metrics import pair_metrics

PATIENTS = 20_000


def aracne(mentions: pa.Table) -> dict:
    """Of the pairs with chi-square over 10.83 and 5 patients, those that are not the weakest side of any triangle."""
    (_, patient), (cuis, concept) = (
        np.unique(mentions[name].to_numpy(), return_inverse=True) for name in ("patient_id", "cui")
    )
    present = (sparse.csr_array((np.ones(len(patient)), (patient, concept))) > 0).astype(float)
    both = (present.T @ present).toarray()
    row, column = both.diagonal()[:, None], both.diagonal()[None]
    cells = np.stack([both, row - both, column - both, present.shape[0] - row - column + both])
    mi = statistics.mutual_information(cells)
    mi = np.maximum(mi, mi.T) * ~np.eye(len(mi), dtype=bool)
    associated = np.triu((statistics.chi_square(cells) > 10.83) & (both >= 5) & (both > statistics.expected(cells)), 1)
    return {
        (cuis[i], cuis[j]): "indirect" if (np.minimum(mi[i], mi[j]) > mi[i, j]).any() else "direct"
        for i, j in np.argwhere(associated)
    }


def scored(verdicts: dict, truth: pa.Table) -> dict:
    return pair_metrics(verdicts, {(row["source"], row["target"]): row["truth"] for row in truth.to_pylist()})


def f1_of(verdicts: dict, truth: pa.Table) -> float:
    return scored(verdicts, truth)["f1"]


def rows(data: Path) -> list[list[str]]:
    text = pyarrow.csv.ConvertOptions(column_types={"patient_id": pa.string()})
    links = pyarrow.csv.read_csv(data / "nhanes/links.csv").rename_columns({"drug": "source", "condition": "target"})
    sets = {"nhanes": (pyarrow.csv.read_csv(data / "nhanes/mentions.csv.gz", convert_options=text), links)}
    sets |= {
        f"{name} (simulated)": sample_network(data / f"bayes_nets/{name}.bif.gz", PATIENTS)
        for name in ("alarm", "child", "hepar2")
    }
    table = []
    for name, (mentions, truth) in sets.items():
        with tempfile.TemporaryDirectory() as folder:
            pq.write_table(mentions, path := f"{folder}/mentions.parquet")
            pairs = "drug:disease,drug:symptom" if name == "nhanes" else "disease:disease"
            found = {m: phenospark.associate(path, pairs=pairs, method=m).collect() for m in ("conditional", "paper")}
        verdicts = {
            method: {(row.source, row.target): row.verdict for row in listed} for method, listed in found.items()
        }
        for method, said in (verdicts | {"ARACNe's rule": aracne(mentions)}).items():
            values = scored(said, truth)
            shares = [f"{values[measure]:.0%}" for measure in ("decided", "right_of_decided")]
            table.append([name, method, f"{values['pairs']:.0f}", *shares, f"{values['f1']:.3f}"])
    return table
