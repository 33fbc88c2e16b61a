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
    merged = map_tables(rows.repartition("phenotype"), lambda tables: [_narrowed_all(tables)], PANEL)
    return _narrowed_all([conformed(to_arrow(merged), PANEL)])


def panel_rows(batches: Iterable[Records], model: Model) -> pa.Table:
    return _narrowed_all(pa.concat_tables(_rows(scorer)) for one in batches for scorer in scorers(one, model))


def _narrowed_all(tables: Iterable[pa.Table]) -> pa.Table:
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
    bins, held = score_bins(scorer.sums, model), np.zeros(scorer.sums.shape, bool)
    held[scorer.method.holding_back(bags, model, np.full(held.shape, 1e3)).coords] = True
    steeper = with_columns(model.phenotypes, length_weight=pa.array(model.column("length_weight") + 1))
    length = scorer.method.starting_point(bags, replace(model, phenotypes=steeper))
    length -= scorer.method.starting_point(bags, model)
    owners = positions(model.nodes["phenotype"], model.names)
    concepts = positions(model.nodes["cui"], model.concepts)
    for number, name in enumerate(model.names):
        order = np.lexsort((tickets, bins[:, number], entries[:, number]))
        chosen, patients = _thinned(np.ones(len(order)), entries[order, number], bins[order, number])
        cells = order[chosen], number
        activation = scorer.activation[cells[0]][:, concepts[owners == number]]
        columns = [pa.repeat(name, len(chosen)), bins[cells], tickets[cells[0]], entries[cells], patients]
        columns += [scorer.sums[cells], scorer.named[cells], held[cells], length[cells]]
        columns += [to_lists(values, activation.indptr) for values in (activation.indices, activation.data)]
        yield pa.table(columns, PANEL.names)
