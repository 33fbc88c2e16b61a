"""The passes over the records: one over a sample, to settle the strata, and one that counts."""

import pickle
from collections.abc import Sequence
from functools import partial

import pyarrow as pa
from pyspark.sql import DataFrame

from phenospark.associations.cooccurrence import COUNTS, count_units
from phenospark.associations.filters import MentionFilter
from phenospark.associations.margins import SUMS, Margins, added_sums
from phenospark.associations.strata import Stratifier
from phenospark.associations.units import UNIT_ROWS, unit_rows
from phenospark.mentions.records import Corpus, batches_of
from phenospark.spark.kernels import Outputs, Tables, map_many, map_tables, tasks_for, to_arrow
from phenospark.tables import schema_of

TASK_MENTIONS = 250_000_000


def fitted(stratifier: Stratifier, corpus: Corpus, patients: int, find_structure: bool) -> Stratifier:
    """The stratifier, fitted by one task to a sample of bounded size."""
    selection, codebook = stratifier.selection, corpus.codebook
    mention_filter = MentionFilter.of(selection, codebook)

    def sampled(tables: Tables) -> Tables:
        notes = (table.filter(stratifier.is_sampled(table["patient_id"], patients)) for table in tables)
        return (unit_rows(batch, selection, mention_filter) for batch in batches_of(notes, codebook))

    def fit(tables: Tables) -> Tables:
        yield pa.table({"fitted": [pickle.dumps(stratifier.fitted(pa.concat_tables(tables), find_structure))]})

    sample = map_tables(*corpus.without_note_details("note_date").records.feeding(sampled), UNIT_ROWS)
    [row] = map_tables(sample.repartition(1), fit, schema_of("fitted binary")).collect()
    return pickle.loads(row.fitted)


def counts_of(corpus: Corpus, stratifier: Stratifier, mentions: int, per_patient: Sequence[DataFrame]) -> Outputs:
    """The tables of COUNTS. Each of `per_patient` has at most a row for a `patient_id`, to be joined to the units."""
    selection, codebook = stratifier.selection, corpus.codebook
    mention_filter = MentionFilter.of(selection, codebook)
    tasks = tasks_for(corpus.spark, mentions, TASK_MENTIONS)
    records = corpus.without_note_details("note_date").records.in_tasks(tasks)

    def rows_of(tables: Tables) -> Tables:
        return (unit_rows(batch, selection, mention_filter) for batch in batches_of(tables, codebook))

    if not per_patient:
        return map_many(*records.feeding(lambda tables: count_units(rows_of(tables), stratifier)), COUNTS)
    rows = map_tables(*records.feeding(rows_of), UNIT_ROWS)
    for frame in per_patient:
        rows = rows.join(frame, "patient_id", "left")
    return map_many(rows, partial(count_units, stratifier=stratifier), COUNTS)


def margins_of(sums: DataFrame, stratifier: Stratifier) -> Margins:
    return Margins.of(to_arrow(map_tables(sums.coalesce(1), added_sums, SUMS)), stratifier)
