"""The parts of each score, with the notes behind them. They are exact, so they are computed when asked for."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from phenospark.arrays import changes, positions, ranges, whole
from phenospark.phenotyping.model import Model
from phenospark.phenotyping.scoring import Scorer, scorers
from phenospark.records.block import Block
from phenospark.tables import EVIDENCE

STARTING_POINT = "(starting point and record length)"
EVIDENCE_CELLS = 100_000


def evidence_of(block: Block, model: Model) -> Iterator[pa.Table]:
    names = model.nodes["name"].take(positions(model.concepts, model.nodes["cui"]))
    for scorer in scorers(block, model, cells=EVIDENCE_CELLS):
        patient, phenotype = (index.ravel() for index in np.indices(scorer.scores.shape))
        pairs = pa.table(
            {"patient_id": scorer.bags.block.patients.take(patient), "phenotype": model.names.take(phenotype)}
        )
        parts = scorer.contributions(patient, phenotype).tocoo()
        rest = {"name": pa.repeat(STARTING_POINT, len(pairs)), "contribution": scorer.starting_point().ravel()}
        concepts = {
            "cui": model.concepts.take(parts.col),
            "name": names.take(parts.col),
            "contribution": parts.data,
            "note_ids": _notes_behind(scorer, patient[parts.row], parts.col),
        }
        tables = [_with(pairs, rest), _with(pairs.take(parts.row), concepts)]
        order = np.lexsort((np.r_[np.full(len(pairs), -np.inf), -parts.data], np.r_[np.arange(len(pairs)), parts.row]))
        yield pa.concat_tables(tables).take(order)


def _with(pairs: pa.Table, columns: dict[str, object]) -> pa.Table:
    return EVIDENCE.build({name: pairs[name] for name in pairs.column_names} | columns)


def _notes_behind(scorer: Scorer, patient: np.ndarray, column: np.ndarray) -> pa.Array:
    kept, width = scorer.bags.kept, len(scorer.model.concepts)
    with_id = kept.notes["note_id"].is_valid().to_numpy()[kept.note]
    counted = kept.take(np.flatnonzero(with_id & (kept.affirmed | scorer.counts_every_mention)))
    counted = counted.take(np.flatnonzero(changes(counted.concept, counted.note)))
    keys = counted.patient.astype(np.int64) * width + scorer.bags.columns[counted.concept]
    first, last = (np.searchsorted(keys, patient * width + column, side) for side in ("left", "right"))
    notes = whole(counted.notes["note_id"]).take(counted.note[ranges(first, last - first)])
    return pa.ListArray.from_arrays(np.r_[0, np.cumsum(last - first)].astype(np.int32), notes)
