"""The patients that a refit looks at: those whose charts were read, and a bounded sample that stands for the rest."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from phenospark.arrays import changes, lottery, positions, to_lists, with_columns
from phenospark.mentions.records import Corpus, Records
from phenospark.phenotyping.cohorts.rows import score_bins
from phenospark.phenotyping.model import Model
from phenospark.phenotyping.scoring.scorer import Scorer, scorers
from phenospark.spark.kernels import map_tables, to_arrow
from phenospark.tables import conformed, schema_of

BIN_PATIENTS = 500
UNREAD = -1
PANEL = schema_of(
    "phenotype string, bin int, ticket double, "
    "entry int, "  # the row in the model's verdicts
    "patients double, "  # for whom the row stands
    "sum double, named boolean, "
    "held boolean, "  # no score would put the patient in the cohort
    "length double, nodes array<int>, activation array<double>"
)


def panel_of(corpus: Corpus, model: Model) -> pa.Table:
    """One pass over the records. The result does not depend on how they are partitioned."""
    model = model.without_edges()
    rows = corpus.without_note_details("note_date").reduce(lambda batches: [panel_rows(batches, model)], PANEL)
    merged = map_tables(rows.repartition("phenotype"), lambda tables: [_merged(tables)], PANEL)
    return _merged([conformed(to_arrow(merged), PANEL)])


def panel_rows(batches: Iterable[Records], model: Model) -> pa.Table:
    return _merged(pa.concat_tables(_rows(scorer)) for one in batches for scorer in scorers(one, model))


def _merged(tables: Iterable[pa.Table]) -> pa.Table:
    """Every chart that was read, and the lowest tickets of each bin of scores."""
    kept = PANEL.empty_table()
    for table in tables:
        rows = pa.concat_tables([kept, table.cast(PANEL)])
        rows = rows.sort_by([(name, "ascending") for name in ("phenotype", "entry", "bin", "ticket")])
        names = positions(rows["phenotype"], pc.unique(rows["phenotype"]))
        chosen, patients = _thinned(
            rows["patients"].to_numpy(), names, rows["entry"].to_numpy(), rows["bin"].to_numpy()
        )
        kept = with_columns(rows.take(chosen), patients=pa.array(patients))
    return kept


def _thinned(patients: np.ndarray, *keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The first rows of each run of equal keys, and for how many patients each then stands."""
    starts = changes(*keys)
    run = np.cumsum(starts) - 1
    chosen = np.flatnonzero(np.arange(len(run)) - np.flatnonzero(starts)[run] < BIN_PATIENTS)
    return chosen, (np.bincount(run, patients).round() / np.bincount(run[chosen]))[run[chosen]]


def _rows(scorer: Scorer) -> Iterator[pa.Table]:
    bags, model, standing = scorer.bags, scorer.model, scorer.standing
    entries, tickets = np.full(scorer.sums.shape, UNREAD), lottery(bags.records.patients, 0)
    entries[standing.row[standing.holds], standing.phenotype[standing.holds]] = standing.entry[standing.holds]
    bins, held, length = score_bins(scorer.sums, model), _always_held_back(scorer), _lengths(scorer)
    owners = positions(model.nodes["phenotype"], model.names)
    concepts = positions(model.nodes["cui"], model.concepts)
    for number, name in enumerate(model.names):
        order = np.lexsort((tickets, bins[:, number], entries[:, number]))
        chosen, patients = _thinned(np.ones(len(order)), entries[order, number], bins[order, number])
        cells = order[chosen], number
        activation = scorer.activation[cells[0]][:, concepts[owners == number]]
        yield pa.table(
            {
                "phenotype": pa.repeat(name, len(chosen)),
                "bin": bins[cells],
                "ticket": tickets[cells[0]],
                "entry": entries[cells],
                "patients": patients,
                "sum": scorer.sums[cells],
                "named": scorer.named[cells],
                "held": held[cells],
                "length": length[cells],
                "nodes": to_lists(activation.indices, activation.indptr),
                "activation": to_lists(activation.data, activation.indptr),
            }
        )


def _always_held_back(scorer: Scorer) -> np.ndarray:
    """Where the method would hold back even a very high score."""
    held = np.zeros(scorer.sums.shape, bool)
    held[scorer.method.holding_back(scorer.bags, scorer.model, np.full(held.shape, 1e3)).coords] = True
    return held


def _lengths(scorer: Scorer) -> np.ndarray:
    """What the length's weight is multiplied by: the rise in the starting point when that weight is one more."""
    bags, model = scorer.bags, scorer.model
    steeper = with_columns(model.phenotypes, length_weight=pa.array(model.column("length_weight") + 1))
    raised = scorer.method.starting_point(bags, replace(model, phenotypes=steeper))
    return raised - scorer.method.starting_point(bags, model)
