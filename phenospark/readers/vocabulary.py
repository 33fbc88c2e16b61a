"""What the input's concept ids stand for, and their names and semantic types."""

from collections import defaultdict
from collections.abc import Iterator

import pyarrow as pa
import pyarrow.compute as pc
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from phenospark.arrays import per_value, strings, whole
from phenospark.config import InputSettings
from phenospark.errors import InputError
from phenospark.readers import values
from phenospark.readers.inputs import Inputs, RawRows
from phenospark.readers.knowledge import Knowledge
from phenospark.readers.semantic_types import TUI, types_in
from phenospark.readers.tabular import Layout
from phenospark.readers.umls import OMOP_VOCABULARIES
from phenospark.records.identity import Lens
from phenospark.spark.kernels import to_arrow, to_spark
from phenospark.tables import CONCEPTS

CROSSWALK = Layout({"concept_id": ["omop_concept_id", "id"], "cui": ["umls_cui"]}, ["concept_id", "cui"])
OMOP_CONCEPT = Layout(
    {"concept_id": [], "vocabulary_id": [], "concept_code": []},
    ["concept_id", "vocabulary_id", "concept_code"],
    bare_quotes=True,
)


def find_aliases(
    spark: SparkSession, ids: pa.Array, settings: InputSettings, knowledge: Knowledge | None
) -> dict[str, str]:
    """Only for the ids in use. Where an id maps to several CUIs, the lowest, which is the oldest, is taken."""
    kinds = knowledge.term_kinds if knowledge else []
    aliases: dict[str, str] = {}
    if settings.omop_concepts:
        if not knowledge or "code" not in kinds:
            raise InputError("input.omop_concepts needs MRCONSO.RRF in --knowledge, to turn codes into CUIs")
        codes = _about(_read(spark, settings.omop_concepts, OMOP_CONCEPT), ids)
        atoms = knowledge.terms_of("code").withColumnRenamed("id", "cui")
        aliases |= _lowest(atoms.join(F.broadcast(codes), "value", "inner").select("id", F.col("cui").alias("value")))
    if settings.concept_map:
        aliases |= _lowest(_about(_read(spark, settings.concept_map, CROSSWALK), ids))
    if knowledge and "merged" in kinds:
        merged = _lowest(_about(knowledge.terms_of("merged"), pa.concat_arrays([ids, strings(aliases.values())])))
        aliases = {given: merged.get(cui, cui) for given, cui in aliases.items()} | merged
    return aliases


def _read(spark: SparkSession, location: str, layout: Layout) -> DataFrame:
    def pairs(raws: RawRows) -> Iterator[pa.Table]:
        for raw in filter(len, raws):
            if "problem" in raw.column_names:
                raise InputError(f"{location}, line {raw['line'][0]}: {raw['problem'][0]}")
            if layout is CROSSWALK:
                value = values.concept_ids(raw["cui"])
            else:
                source = per_value(values.text(raw["vocabulary_id"]), OMOP_VOCABULARIES.get, pa.string())
                value = pc.binary_join_element_wise(source, values.text(raw["concept_code"]), "|")
            yield pa.table({"id": values.text(raw["concept_id"]), "value": value}).drop_null()

    return Inputs.at([location]).map(spark, layout, pairs, "id string, value string")


def _about(rows: DataFrame, ids: pa.Array) -> DataFrame:
    return rows.join(F.broadcast(to_spark(rows.sparkSession, pa.table({"id": ids}))), "id", "left_semi")


def _lowest(pairs: DataFrame) -> dict[str, str]:
    rows = to_arrow(pairs).sort_by([("value", "descending")])
    return dict(zip(rows["id"].to_pylist(), rows["value"].to_pylist(), strict=True))


def described(counts: pa.Table, given: pa.Table, lens: Lens, knowledge: Knowledge | None) -> pa.Table:
    """The `concepts` table, from the census and the names and types that came with the mentions."""
    names: dict[str, str] = {}
    types: dict[str, set[str]] = defaultdict(set)
    known_types: dict[str, set[str]] = defaultdict(set)
    given = given.sort_by([("name", "descending")])
    rows = zip(
        lens.rename(whole(given["cui"])).to_pylist(),
        given["name"].to_pylist(),
        given["semantic_type"].to_pylist(),
        strict=True,
    )
    for cui, name, listed in rows:
        types[cui].update(types_in(listed))
        if name:
            names[cui] = name
    if knowledge and {"name", "type"}.intersection(knowledge.term_kinds):
        found = to_arrow(_about(knowledge.terms.where("kind in ('name', 'type')"), whole(counts["cui"])))
        for row in found.sort_by("value").to_pylist():
            if row["kind"] == "name":
                names.setdefault(row["id"], row["value"])
            else:
                known_types[row["id"]].add(row["value"])

    def best_types(cui: str) -> str | None:
        return (
            ",".join(sorted({one for one in types[cui] if TUI.fullmatch(one)} or known_types[cui] or types[cui]))
            or None
        )

    cuis = counts["cui"].to_pylist()
    counts = counts.append_column("name", strings([names.get(cui) for cui in cuis]))
    return CONCEPTS.build(counts.append_column("semantic_type", strings([best_types(cui) for cui in cuis])))
