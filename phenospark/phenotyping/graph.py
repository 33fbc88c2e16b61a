"""The phenotypes' graphs as one GraphFrame, and spreading activation on it."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import pyarrow as pa
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from phenospark.errors import InputError
from phenospark.phenotyping.model import Model
from phenospark.phenotyping.relations import Target
from phenospark.spark.kernels import to_arrow, to_spark
from phenospark.tables import GRAPH_EDGES, GRAPH_NODES, PHENOTYPES

if TYPE_CHECKING:
    from graphframes import GraphFrame

SEPARATOR = "\x1f"


@dataclass
class Draft:
    """One phenotype's graph while a method builds it."""

    target: Target
    fit: dict[str, Any] = field(default_factory=dict)  # its columns in `phenotypes`
    nodes: dict[str, tuple[str, int]] = field(default_factory=dict)  # role and level
    edges: list[dict[str, Any]] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.nodes |= dict.fromkeys(self.target.seeds, ("seed", 0))

    def link(self, src: str, dst: str, weight: float, relation: str | None = None, **more: Any) -> None:
        edge = {"phenotype": self.target.name, "src": src, "dst": dst, "weight": weight, "relation": relation}
        self.edges.append(edge | {"kept": True} | more)

    def star(self, weights: dict[str, float], relations: dict[str, str], cosines: dict[str, float]) -> None:
        """Every node feeds the first seed. A seed's own weight is its self-loop."""
        for cui, (role, _) in self.nodes.items():
            relation = {"seed": None, "subtype": "ISA", "added": "ADDED"}.get(role, relations.get(cui))
            centre = cui if role == "seed" else self.target.seeds[0]
            self.link(cui, centre, weights.get(cui, 0.0), relation, cosine=cosines.get(cui), kept=cui in weights)
        self.nodes = {cui: node for cui, node in self.nodes.items() if cui in weights}


def new_graph_frame(vertices: DataFrame, edges: DataFrame) -> "GraphFrame":
    from graphframes import GraphFrame

    try:
        return GraphFrame(vertices, edges)
    except Exception as error:
        if "ClassNotFound" not in str(error):
            raise
        raise InputError(
            "this SparkSession was started without GraphFrames' jars: start it with phenospark.get_session(), or "
            "add the jars that `phenospark jars` lists"
        ) from None


def graph_frame(spark: SparkSession, nodes: pa.Table, edges: pa.Table) -> "GraphFrame":
    """A vertex is a concept within one phenotype. Edges that the knowledge rejected are left out."""

    def vertex(column: str) -> Any:
        return F.concat_ws(SEPARATOR, "phenotype", column)

    links = to_spark(spark, edges).withColumns({"src": vertex("src"), "dst": vertex("dst")})
    return new_graph_frame(to_spark(spark, nodes).withColumn("id", vertex("cui")), links).filterEdges("kept")


def spread(graph: "GraphFrame", state: DataFrame, steps: int, backward: bool = False) -> DataFrame:
    """Pass messages along the edges, on sparse (key, id, activation) state. A key is a patient, or anything else.

    Backward from the seeds, the result is each vertex's influence on them.
    """
    sender, receiver = ("dst", "src") if backward else ("src", "dst")
    edges = F.broadcast(graph.edges.select(F.col(sender).alias("id"), F.col(receiver).alias("to"), "weight"))
    for _ in range(steps):
        messages = state.join(edges, "id", "inner").groupBy("key", F.col("to").alias("id"))
        state = messages.agg(F.sum(F.col("activation") * F.col("weight")).alias("activation"))
    return state


def finish(spark: SparkSession, drafts: list[Draft], method: str, steps: int, names: dict[str, str | None]) -> Model:
    rows = [
        {"phenotype": draft.target.name, "cui": cui, "name": names.get(cui), "role": role, "level": level}
        for draft in drafts
        for cui, (role, level) in draft.nodes.items()
    ]
    edges = GRAPH_EDGES.from_rows([edge for draft in drafts for edge in draft.edges])
    graph = graph_frame(spark, GRAPH_NODES.from_rows(rows), edges)
    at_seeds = graph.vertices.where("role = 'seed'").select(F.lit(0).alias("key"), "id", F.lit(1.0).alias("activation"))
    reached = to_arrow(spread(graph, at_seeds, steps, backward=True))
    influence = dict(zip(reached["id"].to_pylist(), reached["activation"].to_pylist(), strict=True))
    for row in rows:  # rounded, since the order of a distributed sum is not fixed
        row["influence"] = round(influence.get(f"{row['phenotype']}{SEPARATOR}{row['cui']}", 0.0), 12)
    defaults = dict.fromkeys(["cutoff", "intercept", "length_weight", "length_low", "length_high"], 0.0)
    described = [
        {"phenotype": d.target.name, "method": method, "definition": d.target.definition} | defaults | d.fit
        for d in drafts
    ]
    return Model(PHENOTYPES.from_rows(described), GRAPH_NODES.from_rows(rows), edges)
