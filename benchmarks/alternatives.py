"""The unit of cost, and the plain DataFrame ways that phenospark is compared with. Each prints its seconds as JSON."""

import json
import sys
import time
from collections.abc import Callable

from pyspark.ml.functions import array_to_vector
from pyspark.ml.stat import Summarizer
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from phenospark.config import VectorSettings
from phenospark.phenotyping.vectors import elemental_vectors


def timed(work: Callable[[], object]) -> float:
    began = time.time()
    work()
    return time.time() - began


def run_out(frame: DataFrame) -> None:
    frame.write.format("noop").mode("overwrite").save()


def scan(mentions: DataFrame) -> list[float]:
    """The unit; then, now that the JVM is warm, the cheapest aggregate found over the same four columns."""
    unit = mentions.agg(F.max("patient_id"), F.max("cui"), F.sum("score"), F.sum(F.col("negated").cast("int")))
    cheapest = mentions.agg(F.sum(F.hash("patient_id", "cui", "score", "negated")))
    return [timed(unit.collect), timed(cheapest.collect)]


def plain_vectors(mentions: DataFrame) -> list[float]:
    """From cached bags: explode and join for the documents, then join and Summarizer for the concepts."""
    bags = mentions.groupBy("patient_id", "cui").agg(F.count("*").alias("f")).cache()
    cuis = [row.cui for row in bags.select("cui").distinct().collect()]
    cells = elemental_vectors(cuis, VectorSettings(), 0).tocoo()
    rows = [
        (cuis[row], int(place), float(sign)) for row, place, sign in zip(cells.row, cells.col, cells.data, strict=True)
    ]
    elemental = bags.sparkSession.createDataFrame(rows, "cui string, place int, sign double").cache()
    elemental.count()
    patients, f = bags.select("patient_id").distinct().count(), F.col("f")
    entropy = F.sum(f * F.log(f)) / F.sum(f) - F.log(F.sum(f))
    weights = bags.groupBy("cui").agg((1 + entropy / F.log(F.lit(patients))).alias("g"))
    terms = bags.join(weights, "cui").join(elemental, "cui").groupBy("patient_id", "place")
    sums = terms.agg(F.sum((1 + F.log(f)) * F.col("g") * F.col("sign")).alias("value"))
    listed = sums.groupBy("patient_id").agg(
        F.map_from_entries(F.collect_list(F.struct("place", "value"))).alias("cells"),
        F.sqrt(F.sum(F.col("value") ** 2)).alias("length"),
    )
    dense = F.expr("transform(sequence(0, 999), i -> coalesce(cells[i], 0D) / length)")
    documents = listed.select("patient_id", array_to_vector(dense).alias("vector"))
    concepts = bags.join(documents, "patient_id").groupBy("cui").agg(Summarizer.sum(F.col("vector"), f.cast("double")))
    return [timed(lambda: run_out(concepts))]


def self_join(mentions: DataFrame) -> list[float]:
    affirmed = mentions.where("not negated and experiencer = 'patient' and semantic_type in ('T047', 'T121', 'T184')")
    units = affirmed.select("patient_id", "cui").distinct()
    pairs = units.join(units.withColumnRenamed("cui", "other"), "patient_id").where("cui < other")
    return [timed(lambda: run_out(pairs.groupBy("cui", "other").count()))]


if __name__ == "__main__":
    properties = {"spark.driver.memory": "8g", "spark.ui.enabled": "false", "spark.sql.shuffle.partitions": "8"}
    loopback = dict.fromkeys(["spark.driver.host", "spark.driver.bindAddress"], "127.0.0.1")
    spark = SparkSession.builder.master("local[*]").config(map=properties | loopback).getOrCreate()
    way = {"scan": scan, "plain_vectors": plain_vectors, "self_join": self_join}[sys.argv[1]]
    print(json.dumps(way(spark.read.parquet(sys.argv[2]))))
