"""`export`: one table of the current run, as one file. From a local store it needs no JVM."""

import zlib
from collections.abc import Iterable, Iterator, Sequence
from datetime import date
from typing import BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet as pq

from phenospark.arrays import per_value
from phenospark.config import Phenotype, Settings
from phenospark.errors import InputError
from phenospark.phenotyping.cohorts import label_rows
from phenospark.phenotyping.evidence import evidence_of
from phenospark.pipeline.stored import Stored
from phenospark.report.graphml import graphml
from phenospark.report.sheet import defused
from phenospark.store.files import write_file, writing
from phenospark.store.store import Store, open_store
from phenospark.tables import OMOP_COHORT, TABLES, Table

# Tables that are computed on the way out, and the stored table that each one needs.
COMPUTED_FROM = {
    "labels": "results",
    "evidence": "results",
    "mentions": "records",
    "rejects": "records",
    "omop_cohort": "changes",
}
MADE_BY = {
    "changes": "nightly",
    "omop_cohort": "nightly",
    "metrics": "evaluate",
    "curves": "evaluate",
    "review": "sample",
    "associations": "associate",
    "attrition": "associate",
}


def export(settings: Settings, name: str, to: str, phenotypes: Sequence[str] = ()) -> list[str]:
    store, name = open_store(settings), name.lower()
    if name == "graph":
        if not to.lower().endswith(".graphml"):
            raise InputError("the graph is exported as FILE.graphml; its tables are graph_nodes and graph_edges")
        stored = Stored.current(store, "cohorts")
        write_file(
            to,
            graphml(stored.model.only(stored.model.names.take(stored.phenotype_numbers(list(phenotypes))).to_pylist())),
        )
        return [f"graph: {to}"]
    stored = holder_of(store, name)
    tables = table_rows(stored, name, list(phenotypes))
    if to.startswith("jdbc:") and name == "omop_cohort":
        from phenospark.pipeline.jdbc import replace_cohorts

        return replace_cohorts(settings, stored, to)
    suffix = to.lower().rpartition(".")[2]
    if suffix not in ("csv", "tsv", "parquet"):
        raise InputError("--to must end in .csv, .tsv or .parquet")
    with writing(to) as stream:
        rows = write_rows(stream, TABLES[name], tables, suffix)
    return [f"{name}: {rows:,} rows in {to}"]


def holder_of(store: Store, name: str) -> Stored:
    """The latest section that has the table."""
    if name not in TABLES:
        raise InputError(f"there is no table {name}; the tables are {', '.join(TABLES)} and graph")
    for title, section in reversed(store.current().sections.items()):
        if title != "nightly" and COMPUTED_FROM.get(name, name) in section.tables:
            return Stored(store, section)
    raise InputError(f"the current run has no {name} table: `{MADE_BY.get(name, 'label')}` makes it")


def table_rows(stored: Stored, name: str, phenotypes: list[str]) -> Iterator[pa.Table]:
    if phenotypes and "phenotype" not in TABLES[name].names:
        raise InputError(f"{name} has no phenotype column to choose by")
    wanted = stored.phenotype_numbers(phenotypes) if "phenotypes" in stored.section.tables else np.arange(0)
    if name == "labels":
        return (
            rows
            for parcel in stored.parcels("results", "scores")
            for rows in label_rows(parcel.table(), stored.model, wanted)
        )
    if name == "evidence":
        model = stored.model.only(stored.model.names.take(wanted).to_pylist())
        return (rows for block in stored.blocks() for rows in evidence_of(block, model))
    if name == "mentions":
        concepts = stored.table("concepts")
        return (block.to_mentions(concepts) for block in stored.blocks())
    if name == "rejects":
        return (parcel.table() for parcel in stored.parcels("records", "rejects"))
    if name == "omop_cohort":
        return (omop_rows(rows, stored.section.facts) for rows in stored.store.batches(stored.section.tables["cohort"]))
    batches = stored.store.batches(stored.section.tables[name])
    return (rows.filter(pc.field("phenotype").isin(phenotypes)) for rows in batches) if phenotypes else batches


def cohort_ids(phenotypes: Sequence[Phenotype]) -> dict[str, int]:
    ids = {
        one.name: zlib.crc32(one.name.encode()) >> 1 if one.cohort_id is None else one.cohort_id for one in phenotypes
    }
    if len(set(ids.values())) < len(ids):
        raise InputError("two phenotypes have the same cohort_id: give each its own in the config")
    return ids


def omop_rows(cohort: pa.Table, facts: dict) -> pa.Table:
    columns = {
        "cohort_definition_id": per_value(cohort["phenotype"], facts["cohort_ids"].get, pa.int32()),
        "subject_id": cohort["patient_id"],
        "cohort_start_date": cohort["first_qualified"],
        "cohort_end_date": pa.repeat(date.fromisoformat(facts["as_of"]), len(cohort)),
    }
    return OMOP_COHORT.build(columns)


def write_rows(stream: BinaryIO, declared: Table, tables: Iterable[pa.Table], suffix: str) -> int:
    if suffix == "parquet":
        writer = pq.ParquetWriter(stream, declared.schema)
    else:
        delimiter = "\t" if suffix == "tsv" else ","
        stream.write(f"{delimiter.join(declared.names)}\n".encode())
        options = pyarrow.csv.WriteOptions(include_header=False, delimiter=delimiter)
        writer = pyarrow.csv.CSVWriter(stream, as_text(declared.empty()).schema, write_options=options)
    rows = 0
    with writer:
        for table in map(declared.build, tables):
            writer.write_table(table if suffix == "parquet" else as_text(table))
            rows += len(table)
    return rows


def as_text(table: pa.Table) -> pa.Table:
    """For CSV: lists are joined, bytes are hexadecimal, and no cell can run as a formula in a spreadsheet."""
    columns = []
    for column in table.columns:
        if pa.types.is_list(column.type):
            column = pc.binary_join(column.cast(pa.list_(pa.string())), "|")
        elif pa.types.is_binary(column.type):
            column = pa.array([cell.hex() for cell in column.to_pylist()], pa.string())
        columns.append(defused(column) if pa.types.is_string(column.type) else column)
    return pa.table(columns, table.column_names)
