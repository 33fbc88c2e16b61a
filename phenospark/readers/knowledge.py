"""Knowledge in any format, as the `knowledge` and `terms` tables."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial

import pyarrow as pa
import pyarrow.compute as pc
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from phenospark.arrays import distinct, flags
from phenospark.errors import InputError
from phenospark.readers import literature, umls, values
from phenospark.readers.formats import with_file
from phenospark.readers.inputs import Inputs, Location, RawRows
from phenospark.readers.predicates import canonical
from phenospark.readers.receipts import READ, RECEIPTS, Receipt, receipts_for
from phenospark.readers.tabular import Layout, read_table
from phenospark.spark.kernels import to_arrow
from phenospark.store.files import normalised
from phenospark.store.sources import InputFile, Source, reading
from phenospark.tables import KNOWLEDGE, Column, Table

TRIPLES = Layout(
    {
        "subject": ["subject_cui", "subject_id"],
        "predicate": ["relation", "relationship"],
        "object": ["object_cui", "object_id"],
        "source": [],
        "support": [],
        "article": ["pmid"],
        "subject_name": [],
        "object_name": [],
    },
    ["subject", "predicate", "object"],
)
# One stream carries triples, terms (subject: the id; object: the value), rejects and receipts (predicate: the reason).
_EXTRA = [("kind", "string"), ("article", "string"), ("file", "int"), ("line", "bigint")]
_ROWS = Table("rows", "", "", KNOWLEDGE.columns + tuple(Column(name, kind, "") for name, kind in _EXTRA))


@dataclass(frozen=True)
class Knowledge:
    triples: DataFrame
    terms: DataFrame
    term_kinds: Sequence[str]

    def terms_of(self, kind: str) -> DataFrame:
        return self.terms.where(F.col("kind") == kind).select("id", "value")


def knowledge_inputs(locations: Sequence[Location]) -> Inputs:
    found = [(place, Inputs.at([place])) for place in locations]
    files = {f for place, one in found if one.files for f in umls.without_companions(one.files, normalised(str(place)))}
    return Inputs(sorted(files), [frame for _, one in found for frame in one.frames])


@contextmanager
def read_knowledge(
    spark: SparkSession, inputs: Inputs, min_support: int, max_reject_share: float
) -> Iterator[tuple[Knowledge, DataFrame, Receipt]]:
    """The knowledge and its rejects. The parsed rows are cached while the context is open."""
    kernel = partial(_knowledge_rows, files=inputs.numbered())
    rows = inputs.map(spark, TRIPLES, kernel, _ROWS.ddl, read_files=_raw_rows).persist()
    try:
        receipts = to_arrow(rows.where("kind = 'receipt'").select("file", "predicate", "support", "line", "object"))
        kinds = sorted(set(receipts["object"].drop_null().to_pylist()))
        receipt = Receipt.of(receipts.drop_columns("object").rename_columns(RECEIPTS.names), inputs.numbered())
        if not receipt.rows:
            raise InputError("the knowledge is empty: it has no rows")
        if problem := receipt.excess(max_reject_share):
            raise InputError(f"in the knowledge, {problem}")
        terms = rows.where("kind not in ('triple', 'receipt', 'reject')").select(
            "kind", F.col("subject").alias("id"), F.col("object").alias("value")
        )
        knowledge = Knowledge(rows.where("kind = 'triple'"), terms.distinct(), kinds)
        rejects = rows.where("kind = 'reject'").selectExpr("source as file", "line", "predicate as reason")
        yield replace(knowledge, triples=_counted(knowledge, min_support)), rejects, receipt
    finally:
        rows.unpersist()


def _counted(knowledge: Knowledge, min_support: int) -> DataFrame:
    """Retired ids are renamed first, so that an article that uses both ids counts once."""
    triples = knowledge.triples
    if "merged" in knowledge.term_kinds:
        merged = F.broadcast(knowledge.terms_of("merged").groupBy("id").agg(F.min("value").alias("value")))
        for side in ("subject", "object"):
            triples = triples.join(merged, F.col(side) == F.col("id"), "left")
            triples = triples.withColumn(side, F.coalesce("value", side)).drop("id", "value")
    key = KNOWLEDGE.names[:4]
    triples = triples.where("subject != object")
    curated = triples.where("article is null").groupBy(key).agg(F.max("support").alias("support"))
    counted = triples.where("article is not null").groupBy(key).agg(F.countDistinct("article").alias("support"))
    result = curated.union(counted) if "article" in knowledge.term_kinds else curated
    return result.where(F.col("support").isNull() | (F.col("support") >= min_support))


def _raw_rows(sources: Iterator[Source]) -> RawRows:
    for source in sources:
        with reading(source):
            if not source.head.strip():
                continue
            if kind := umls.rrf_kind(source):
                tables = umls.read_rrf(source, kind)
            elif literature.is_semrep(source):
                tables = _from_literature(literature.read_semrep(source), "SemRep")
            elif literature.is_semmeddb(source):
                tables = _from_literature(literature.read_semmeddb(source), "SemMedDB")
            else:
                tables = read_table(source, TRIPLES)
            yield from (with_file(table, source.file.number) for table in tables)


def _from_literature(tables: Iterator[pa.Table], origin: str) -> Iterator[pa.Table]:
    for table in tables:
        for part in [table] if "problem" in table.column_names else literature.predications(table, origin):
            yield canonical(part) if "predicate" in part.column_names else part


def _from_table(raw: pa.Table) -> Iterator[pa.Table]:
    nothing = pa.nulls(len(raw), pa.string())
    given = {name: raw[name] if name in raw.column_names else nothing for name in TRIPLES.columns}
    if "article" in raw.column_names and "subject_name" in raw.column_names:
        yield from _from_literature(iter([raw]), "SemMedDB")
        return
    support, problems = values.converted([given["support"]], lambda v: values.whole_number(v, "support"), pa.int64())
    columns = {name: values.concept_ids(given[name]) for name in ("subject", "object")}
    columns |= {name: values.text(given[name]) for name in ("predicate", "source", "article")}
    for name in TRIPLES.required:
        problems = pc.coalesce(values.problems_where(flags(columns[name].is_null()), f"column {name}: empty"), problems)
    yield pa.table({"line": raw["line"], "problem": problems}).filter(problems.is_valid())
    yield pa.table({"read": [problems.null_count]})
    yield canonical(pa.table(columns | {"support": support}).filter(problems.is_null()))


def _knowledge_rows(raws: RawRows, files: dict[int, InputFile]) -> Iterator[pa.Table]:
    """Parts with `problem` are rejects, a part with `read` counts usable rows, and the rest are terms or triples."""
    for raw in filter(len, raws):
        file = raw["file"][0].as_py()
        unparsed = "line" in raw.column_names and "problem" not in raw.column_names
        for part in filter(len, _from_table(raw) if unparsed else [raw.drop_columns("file")]):
            receipt = {"kind": "receipt", "file": file, "predicate": READ, "support": 0}
            if "problem" in part.column_names:
                rejects = pa.table({"file": [file] * len(part), "reason": part["problem"], "line": part["line"]})
                counts = receipts_for(rejects).rename_columns(["file", "predicate", "support", "line"]).to_pylist()
                yield _ROWS.from_rows([receipt | {"support": len(part)}, *(receipt | count for count in counts)])
                origin = {"kind": ["reject"] * len(part), "source": [files[file].path] * len(part)}
                yield _ROWS.build(origin | {"predicate": part["problem"], "line": part["line"]})
            elif "read" in part.column_names:
                yield _ROWS.from_rows([receipt | {"support": part["read"][0].as_py()}])
            elif "kind" in part.column_names:
                yield _ROWS.from_rows([receipt | {"object": part["kind"][0].as_py()}])
                yield _ROWS.build(distinct(part))
            else:
                if "article" in part.column_names and part["article"].null_count < len(part):
                    yield _ROWS.from_rows([receipt | {"object": "article"}])
                affirmed = distinct(part.filter(pc.invert(pc.starts_with(part["predicate"], "NEG_"))))
                yield _ROWS.build(affirmed.append_column("kind", pa.repeat("triple", len(affirmed))))
