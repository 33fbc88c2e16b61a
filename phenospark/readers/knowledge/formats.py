"""Knowledge in any format, as the `knowledge` and `terms` tables."""

import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from phenospark.arrays import distinct, flags, plain
from phenospark.errors import InputError
from phenospark.readers.cells import values
from phenospark.readers.cells.ids import concept_ids
from phenospark.readers.files.layout import Layout
from phenospark.readers.files.saved import readable
from phenospark.readers.files.sources import Source, reading
from phenospark.readers.files.tabular import read_table, with_file
from phenospark.readers.inputs import Inputs
from phenospark.readers.knowledge import literature, obo, omop, umls
from phenospark.readers.knowledge.equivalents import merges
from phenospark.readers.knowledge.predicates import LITERATURE, NEGATION, canonical, with_negation
from phenospark.readers.listing import Contents
from phenospark.readers.reader import Reader
from phenospark.readers.rejects import RowCounts
from phenospark.spark.kernels import Named, Outputs, Tables
from phenospark.tables import conformed, schema_of
from phenospark.tables.inputs import KNOWLEDGE, KNOWLEDGE_REJECTS, TERMS

TRIPLES = Layout(
    {
        "subject": ["subject_cui", "subject_id"],
        "predicate": ["relation", "relationship"],
        "object": ["object_cui", "object_id"],
        **NEGATION,
        "source": [],
        "support": [],
        "article": ["pmid"],
        "subject_name": [],
        "object_name": [],
    },
    ["subject", "predicate", "object"],
)


@dataclass(frozen=True)
class AnyTable(Layout):
    """Triples, or one of OMOP's vocabulary tables. What is missing is said of the one that a header is most like."""

    def missing(self, found: Iterable[str]) -> list[str]:
        there = set(found)
        kinds = [self.required, *omop.TABLES.values()]
        nearest = max(kinds, key=lambda kind: (there.issuperset(kind), len(there.intersection(kind))))
        return [name for name in nearest if name not in there]


TABLES = AnyTable(
    {**TRIPLES.columns, **{name: [] for names in [*omop.TABLES.values(), omop.OPTIONAL] for name in names}},
    TRIPLES.required,
)
FEW_FILES = 10
MOSTLY = {"concepts": r"(?i)/concept\.[^/]*$", "links": r"(?i)/concept_(rel|anc)[^/]*$", "terms": r"(?i)/MRCONSO[^/]*$"}
TERM_KINDS = ["name", "synonym", "loose_synonym", "type", "code", "merged"]
SCHEMAS = {
    "statements": KNOWLEDGE.schema.append(pa.field("article", pa.string())),
    "terms": TERMS.schema,
    "concepts": omop.CONCEPTS,
    "links": omop.LINKS,
    "rejects": KNOWLEDGE_REJECTS.schema,
    "counts": schema_of("file string, rows bigint, kind string"),
}


@dataclass(frozen=True)
class Knowledge:
    triples: DataFrame
    terms: DataFrame
    term_kinds: Sequence[str]

    def terms_of(self, kind: str) -> DataFrame:
        return self.terms.where(F.col("kind") == kind).select("id", "value")

    def plain_ids(self) -> DataFrame:
        """Each `id` in the user's own triples, with repeats."""
        own = ~F.coalesce(F.col("source").isin("UMLS", omop.SOURCE, obo.SOURCE, *LITERATURE), F.lit(False))
        return self.triples.where(own).selectExpr("explode(array(subject, object)) as id")


@contextmanager
def read_knowledge(
    inputs: Inputs, min_support: int, max_reject_share: float
) -> Iterator[tuple[Knowledge, DataFrame, dict[str, Any]]]:
    """The knowledge, its rejects and its facts. The parsed files stay in Spark's cache while the context is open."""
    with _read(inputs) as read:
        counts = RowCounts.of(read["counts"].drop("kind"), read["rejects"])
        if not counts.rows:
            raise InputError("the knowledge is empty: it has no rows")
        if problem := counts.excess(max_reject_share):
            raise InputError(f"in the knowledge, {problem}")
        seen = [row.kind for row in read["counts"].select("kind").dropna().distinct().collect()]
        facts = counts.facts | {"remarks": _remarks(seen)}
        yield _assembled(read, seen, min_support), read["rejects"], facts


def _read(inputs: Inputs) -> Outputs:
    """A few large files are read one by one. An ontology, which cannot be split, then does not keep the others whole,
    and the table that a file mostly gives is cached only once.
    """
    reader, contents = Reader(TABLES, _sorted_out, SCHEMAS, raw_rows), inputs.contents
    if not 0 < len(contents.large) <= FEW_FILES:
        return inputs.read(reader)
    with ExitStack() as stack:
        outputs = stack.enter_context(replace(inputs, contents=replace(contents, large={})).read(reader))
        for path, size in contents.large.items():
            largest = {name: SCHEMAS[name] for name, pattern in MOSTLY.items() if re.search(pattern, path)}
            alone = replace(inputs, contents=Contents(large={path: size}), frames=[])
            outputs.add(alone.read(replace(reader, schemas=largest | SCHEMAS)))
        stack.pop_all()
    return outputs


def _assembled(read: Outputs, seen: list[str], min_support: int) -> Knowledge:
    statements, terms, kinds = read["statements"], read["terms"].distinct(), set(TERM_KINDS).intersection(seen)
    if obo.SOURCE in seen or {"concept", "MRCONSO"} <= set(seen):
        own = (read["terms"].where(F.col("kind") == kind).drop("kind") for kind in ("code", "merged"))
        standard = read["concepts"].where("is_standard").selectExpr("string(id) as id", "code as value")
        merged = read.persist(merges(next(own).union(standard), next(own)))
        terms = terms.where("kind != 'merged'").union(merged.selectExpr("'merged' as kind", "*"))
        kinds.add("merged")
    if "merged" in kinds:  # before counting, so that an article that uses both ids counts once
        statements = renamed_ends(statements, terms.where("kind = 'merged'"))
    triples = _counted(statements, min_support)
    if omop.TABLES.keys() & seen:
        triples = triples.union(omop.triples_of(read["concepts"], read["links"]))
        terms = terms.union(omop.terms_of(read["concepts"], read["links"], seen))
        kinds |= {"name", "type", "code", "standard"}
    return Knowledge(triples, terms, sorted(kinds))


def _remarks(seen: list[str]) -> list[str]:
    tables = ", ".join(name.upper() for name in omop.TABLES if name in seen)
    if tables and "concept" not in seen:  # patients who have only source codes would quietly be missed
        raise InputError(
            f"the knowledge has OMOP's {tables}, but no CONCEPT: give the whole folder, table:SCHEMA or jdbc:URL#SCHEMA"
        )
    return [f"OMOP's vocabulary was read from {tables}."] if tables else []


def renamed_ends(statements: DataFrame, renames: DataFrame) -> DataFrame:
    """With each `id` as its `value`."""
    merges = F.broadcast(renames.groupBy("id").agg(F.min("value").alias("current")))
    for side in ("subject", "object"):
        joined = statements.join(merges.withColumnRenamed("id", side), side, "left")
        statements = joined.withColumn(side, F.coalesce("current", side)).select(statements.columns)
    return statements


def _counted(statements: DataFrame, min_support: int) -> DataFrame:
    triples = statements.where("subject != object").groupBy(KNOWLEDGE.names[:4])
    counted = triples.agg(F.expr("coalesce(nullif(count(distinct article), 0), max(support)) as support"))
    return counted.where(F.isnull("support") | (F.col("support") >= min_support))


def raw_rows(sources: Iterator[Source]) -> Tables:
    for source in sources:
        with reading(source):
            if source.is_empty:
                continue
            if kind := umls.rrf_kind(source):
                tables = umls.read_rrf(source, kind)
            elif obo.is_obo(source):
                tables = obo.read_obo(source)
            elif literature.is_semrep(source):
                tables = _from_literature(literature.read_semrep(source), "SemRep")
            elif literature.is_semmeddb(source):
                tables = _from_literature(literature.read_semmeddb(source), "SemMedDB")
            else:
                layout = replace(TABLES, bare_quotes=b"concept_id" in source.head[:1000].lower())
                tables = (table for page in readable(source, layout) for table in read_table(page, layout))
            yield from (with_file(table, source.file.path) for table in tables)


def _from_literature(tables: Iterator[pa.Table], origin: str) -> Iterator[pa.Table]:
    for table in (part for rows in tables for part in with_negation(rows)):
        for part in [table] if "problem" in table.column_names else literature.predications(table, origin):
            yield canonical(part) if "predicate" in part.column_names else part


def _from_table(raw: pa.Table) -> Iterator[pa.Table]:
    if "predicate" not in raw.column_names and (table := omop.table_of(raw.column_names)):
        yield from omop.read_omop(raw, table)
        return
    nothing = pa.nulls(len(raw), pa.string())
    given = {name: raw[name] if name in raw.column_names else nothing for name in TRIPLES.columns}
    if "article" in raw.column_names and "subject_name" in raw.column_names:
        yield from _from_literature(iter([raw]), "SemMedDB")
        return
    support, problems = values.converted([given["support"]], lambda v: values.whole_number(v, "support"), pa.int64())
    columns = {name: concept_ids(given[name]) for name in ("subject", "object")}
    columns |= {name: values.text(given[name]) for name in ("predicate", "source", "article")}
    for name in TRIPLES.required:
        problems = pc.coalesce(values.problems_where(flags(columns[name].is_null()), f"column {name}: empty"), problems)
    yield pa.table({"line": raw["line"], "problem": problems}).filter(problems.is_valid())
    yield pa.table({"read": [problems.null_count]})
    yield canonical(pa.table(columns | {"support": support}).filter(problems.is_null()))


def _sorted_out(raws: Tables) -> Named:
    """Parts with `problem` are rejects, one with `read` counts usable rows, and `seen` says of what kind."""
    for raw in (part for rows in raws for part in with_negation(rows) if len(part)):
        file = plain(raw["file"][:1])[0].as_py()
        unparsed = "line" in raw.column_names and "problem" not in raw.column_names
        for part in filter(len, _from_table(raw) if unparsed else [raw.drop_columns("file")]):
            count = {"file": file, "rows": 0}
            if "problem" in part.column_names:
                count["rows"] = len(part)
                yield (
                    "rejects",
                    pa.table({"file": pa.repeat(file, len(part)), "line": part["line"], "reason": part["problem"]}),
                )
            elif "read" in part.column_names:
                [row] = part.to_pylist()
                count |= {"rows": row["read"], "kind": row.get("seen")}
            elif part.column_names in (omop.CONCEPTS.names, omop.LINKS.names):
                yield "concepts" if "id" in part.column_names else "links", part
            elif "kind" in part.column_names:
                count["kind"] = part["kind"][0].as_py()
                yield "terms", distinct(part)
            else:
                affirmed = part.filter(pc.invert(pc.starts_with(part["predicate"], "NEG_")))
                yield "statements", conformed(distinct(affirmed), SCHEMAS["statements"])
            yield "counts", pa.Table.from_pylist([count], SCHEMAS["counts"])
