"""Simulated patients from a Bayesian network in BIF, as mentions whose direct links are known."""

import gzip
import itertools
import re
from graphlib import TopologicalSorter
from pathlib import Path

import numpy as np
import pyarrow as pa


def sample_network(path: Path, patients: int, random_seed: int = 0) -> tuple[pa.Table, pa.Table]:
    """Mentions and a truth for every pair. A variable is mentioned when it is not in its commonest state."""
    text = gzip.decompress(path.read_bytes()).decode()
    states = {name: words(listed) for name, listed in re.findall(r"variable (\S+) \{[^{]*\{([^}]*)\}", text)}
    tables = {
        words(head)[0]: (words(head)[1:], body) for head, body in re.findall(r"probability \((.*?)\) \{([^}]*)\}", text)
    }
    rng = np.random.default_rng(random_seed)
    drawn = {}
    for name in TopologicalSorter({name: parents for name, (parents, _) in tables.items()}).static_order():
        parents, body = tables[name]
        chances = np.zeros([len(states[variable]) for variable in [*parents, name]])
        for given, row in re.findall(r"(?:\((.*?)\)|table)([^;]*);", body):
            cell = tuple(states[parent].index(state) for parent, state in zip(parents, words(given), strict=True))
            chances[cell] = [float(chance) for chance in words(row)]
        cumulative = chances[tuple(drawn[parent] for parent in parents)].cumsum(axis=-1)
        drawn[name] = (rng.random((patients, 1)) > cumulative[..., :-1]).sum(axis=1)

    rows = [(str(patient), "visit", "T033") for patient in range(patients)]
    for name, values in drawn.items():
        rows += [(str(patient), name, "T047") for patient in np.flatnonzero(values != np.bincount(values).argmax())]
    patient, cui, semantic_type = zip(*rows, strict=True)
    edges = {frozenset((parent, name)) for name, (parents, _) in tables.items() for parent in parents}
    truth = [
        {"source": source, "target": target, "truth": "direct" if {source, target} in edges else "indirect"}
        for source, target in itertools.combinations(sorted(states), 2)
    ]
    mentions = pa.table({"patient_id": patient, "note_id": patient, "cui": cui, "semantic_type": semantic_type})
    return mentions, pa.Table.from_pylist(truth)


def words(text: str) -> list[str]:
    return re.findall(r"[^\s,|]+", text)
