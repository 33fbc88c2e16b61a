"""The phenotypes' graphs as one GraphFrame, and spreading activation on it, forward and backward."""

from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from phenospark.arrays import positions, whole
from phenospark.spark.graphs import graph_frame
from phenospark.spark.kernels import to_arrow, to_spark

if TYPE_CHECKING:
    from graphframes import GraphFrame

SEPARATOR = "\x1f"


def phenotype_graphs(spark: SparkSession, nodes: pa.Table, edges: pa.Table, numbered: bool = True) -> "GraphFrame":
    """A vertex is a concept within one phenotype. Its id is its row in `nodes`, or else the two names joined."""

    def vertex(table: pa.Table, column: str) -> pa.Array:
        return whole(pc.binary_join_element_wise(table["phenotype"], table[column], SEPARATOR))

    names, edges = vertex(nodes, "cui"), edges.filter(edges["kept"])
    ids = pa.array(np.arange(len(nodes), dtype=np.int32)) if numbered else names
    for end in ("src", "dst"):
        edges = edges.set_column(edges.column_names.index(end), end, ids.take(positions(vertex(edges, end), names)))
    return graph_frame(to_spark(spark, nodes.append_column("id", ids)), to_spark(spark, edges))


def spread(graph: "GraphFrame", state: DataFrame, steps: int) -> DataFrame:
    """Pass messages along the edges for all patients at once. The state is sparse: `patient_id`, `id`, `activation`."""
    edges = F.broadcast(graph.edges.select(F.col("src").alias("id"), "dst", "weight"))
    for _ in range(steps):
        messages = state.join(edges, "id", "inner").groupBy("patient_id", F.col("dst").alias("id"))
        state = messages.agg(F.sum(F.col("activation") * F.col("weight")).alias("activation"))
    return state


def influences(spark: SparkSession, nodes: pa.Table, edges: pa.Table, steps: int) -> np.ndarray:
    """Per node, what a unit of its starting activation adds to the seeds': the same spreading, run backward.

    Each step is a motif, so that all of them are one query. Pregel would run several jobs for each.
    """
    graph = phenotype_graphs(
        spark, nodes.select(["phenotype", "cui", "role"]), edges.select(["phenotype", "src", "dst", "weight", "kept"])
    )
    state = graph.vertices.where("role = 'seed'").selectExpr("id", "1.0D as total")
    for _ in range(steps):
        links = graph_frame(state, graph.edges).find("()-[link]->(near)")
        state = links.groupBy(F.col("link.src").alias("id")).agg(F.expr("sum(link.weight * near.total) as total"))
    reached, totals = to_arrow(state), np.zeros(len(nodes))
    totals[reached["id"].to_numpy()] = reached["total"].to_numpy()
    # Rounded, since the order of a distributed sum is not fixed.
    return (totals * nodes["start_weight"].to_numpy()).round(12) + 0.0
