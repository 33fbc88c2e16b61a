"""Two look-ups in a store that the jobs which judge a cohort share."""

from collections.abc import Iterable

import pyarrow as pa
import pyarrow.compute as pc

from phenospark.arrays import strings
from phenospark.mentions.records import Corpus
from phenospark.pipeline.runs.stored import Stored
from phenospark.readers.cells.joins import SAMPLE_IDS, likely_cause
from phenospark.spark.kernels import Tables
from phenospark.tables import Table


def rows_of_pairs(stored: Stored, table: Table, ends: tuple[str, str], pairs: Iterable[tuple[str, str]]) -> pa.Table:
    """The table's rows whose two `ends` columns hold one of these pairs, either way round."""
    wanted = strings(["|".join(way) for pair in pairs for way in (pair, pair[::-1])])

    def kernel(tables: Tables) -> Tables:
        for rows in tables:
            yield rows.filter(pc.is_in(pc.binary_join_element_wise(rows[ends[0]], rows[ends[1]], "|"), wanted))

    return stored.collected(table, kernel, table.schema)


def why_unmatched(patients: pa.Array, corpus: Corpus) -> str:
    """A sentence on the likely reason that few of these patients have a record."""
    known = [row.patient_id for row in corpus.records.frame.select("patient_id").take(SAMPLE_IDS)]
    return likely_cause(patients.to_pylist(), known)
