"""Making GraphFrames, and the searches that several jobs run on them. Only the driver needs the package."""

from typing import TYPE_CHECKING

import pyarrow as pa
from py4j.protocol import Py4JError
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from phenospark.errors import InputError
from phenospark.spark.jvm import caused_by
from phenospark.spark.kernels import to_arrow, to_spark

if TYPE_CHECKING:
    from graphframes import GraphFrame


def graph_frame(vertices: DataFrame, edges: DataFrame) -> "GraphFrame":
    from graphframes import GraphFrame

    try:
        return GraphFrame(vertices, edges)
    except Py4JError as error:
        if not caused_by(error, "java.lang.ClassNotFoundException"):
            raise
        raise InputError(
            "this SparkSession was started without GraphFrames' jars: start it with phenospark.get_session(), or "
            "add the jars that `phenospark jars` lists"
        ) from None


def distances(starts: pa.Table, barred: pa.Table, edges: DataFrame, steps: int) -> pa.Table:
    """Many breadth-first searches at once, from each edge's `dst` to its `src`. Only what they find is collected.

    `starts` and `barred` have the `id` of a vertex where a `search` begins, or that it may not enter. The result adds
    its `parent` and `distance`. Each step is a motif on the frontier, since Pregel would pay for every vertex.
    """
    keys, level = ["id", "search"], starts.append_column("parent", pa.nulls(len(starts), starts["id"].type))
    seen, levels = barred, list[pa.Table]()
    while True:
        levels.append(level.append_column("distance", pa.repeat(len(levels), len(level))))
        if not len(level) or len(levels) > steps:
            return pa.concat_tables(levels).sort_by([("distance", "ascending"), ("id", "ascending")])
        seen = pa.concat_tables([seen, level.select(keys)])
        graph = graph_frame(F.broadcast(to_spark(edges.sparkSession, level.select(keys))), edges)
        found = graph.find("()-[link]->(near)").selectExpr("link.src as id", "near.search", "near.id as parent")
        new = to_arrow(found).cast(level.schema).join(seen, keys, join_type="left anti")
        level = new.group_by(keys).aggregate([("parent", "min")]).rename_columns(level.column_names)
