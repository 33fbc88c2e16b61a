"""Finding mediators: the third corners of the triangles that a pair makes in the graph of associations."""

from collections.abc import Iterable

import numpy as np
import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from phenospark.arrays import changes, flags, to_lists, with_columns
from phenospark.associations.neighbours import highest_per_group
from phenospark.associations.selection import NONE
from phenospark.spark.graphs import graph_frame
from phenospark.spark.kernels import Tables
from phenospark.tables import schema_of

PAIR = ["source", "target"]
SHORTLIST = 12
MIN_EXPLAINED = 0.02  # of a pair's correlation
FROM_SCREEN = schema_of("n11 bigint, tested double, kind string")
SHORTLISTED = pa.schema([*schema_of("source int, target int, candidates array<int>, disease int"), *FROM_SCREEN])


def triangles(pairs: DataFrame, links: DataFrame, size: int) -> DataFrame:
    """Each pair with each `third` concept to which both its ends have a link, and those links, `one` and `two`."""
    asked = pairs.selectExpr("source as src", "target as dst", "true as asked")
    others = links.withColumnsRenamed({"first": "src", "second": "dst"}).withColumn("asked", F.lit(False))
    vertices = F.broadcast(links.sparkSession.range(size).selectExpr("int(id) as id"))
    graph = graph_frame(vertices, asked.unionByName(others, allowMissingColumns=True).hint("shuffle_hash"))
    found = graph.find("(a)-[own]->(b); (a)-[one]->(c); (b)-[two]->(c)")
    found = found.where("own.asked and not one.asked and not two.asked")
    return found.selectExpr("a.id as source", "b.id as target", "c.id as third", "one", "two")


def with_triangles(pairs: DataFrame, links: DataFrame, size: int) -> DataFrame:
    """The pairs, and a row for each of their triangles: the correlation `explained`, and the paper's `strength`."""
    measures = "one.correlation * two.correlation as explained", "if(two.chi2 > 0, one.chi2, 0) as strength"
    found = triangles(pairs, links, size).selectExpr(*PAIR, "third", *measures)
    return pairs.unionByName(found.where("explained > 0"), allowMissingColumns=True)


def shortlisted(tables: Iterable[pa.Table], diseases: np.ndarray) -> Tables:
    """From `with_triangles`: the pairs, with the `candidates` that could explain most, and the paper's `disease`."""
    tables = list(filter(len, tables))
    if not tables:
        return
    rows = pa.concat_tables(tables).sort_by([(name, "ascending") for name in (*PAIR, "third")])
    is_pair = flags(rows["third"].is_null())
    pairs = rows.filter(is_pair)
    # These have an entry per triangle.
    pair = np.cumsum(changes(rows["source"].to_numpy(), rows["target"].to_numpy()))[~is_pair] - 1
    third, explained, strength = (rows[name].filter(~is_pair).to_numpy() for name in ("third", "explained", "strength"))

    listed = np.flatnonzero(explained > MIN_EXPLAINED * pairs["correlation"].to_numpy()[pair])
    listed = listed[highest_per_group(pair[listed], explained[listed], SHORTLIST)]
    candidates = to_lists(third[listed], np.searchsorted(pair[listed], np.arange(len(pairs) + 1)))

    strongest = np.flatnonzero(np.isin(third, np.flatnonzero(diseases)) & (strength > 0))
    strongest = strongest[highest_per_group(pair[strongest], strength[strongest], 1)]
    disease = np.full(len(pairs), NONE)
    disease[pair[strongest]] = third[strongest]
    yield with_columns(pairs, candidates=candidates, disease=pa.array(disease, mask=disease == NONE))
