"""Semantic Vectors, the program that the first paper used, on the same corpus."""

import shutil
import subprocess
import time
from pathlib import Path

import pyarrow.parquet as pq

from phenospark.spark.jars import fetch

PACKAGE = "pitt.search:semanticvectors:5.8"
TRAINING = "-dimension 1000 -seedlength 10 -termweight logentropy"
REFLECTIVE = "-initialtermvectors random -docindexing incremental -trainingcycles 2"


def seconds(mentions: Path, scratch: Path) -> tuple[float, float]:
    """To index and to train, without writing its input, and stopped before its final pass over the documents."""
    work, jars = scratch / "semantic_vectors", scratch / "semantic_vectors_jars"
    shutil.rmtree(work, ignore_errors=True)
    (work / "patients").mkdir(parents=True)
    if not list(jars.glob("*.jar")):
        fetch(PACKAGE, jars)
    for file in sorted(mentions.iterdir()):
        bags = pq.read_table(file, columns=["patient_id", "cui"]).group_by("patient_id").aggregate([("cui", "list")])
        for patient, cuis in zip(bags["patient_id"], bags["cui_list"], strict=True):
            (work / f"patients/{patient}").write_text(" ".join(cuis.as_py()))

    java, began = ["java", "-Xmx8g", "-cp", f"{jars}/*"], time.time()
    index = [*java, "pitt.search.lucene.IndexFilePositions", "patients"]
    subprocess.run(index, cwd=work, check=True, stdout=subprocess.DEVNULL)
    indexed = time.time()
    train = [
        *java,
        "pitt.search.semanticvectors.BuildIndex",
        *TRAINING.split(),
        *REFLECTIVE.split(),
        "-luceneindexpath",
        "positional_index",
    ]
    with subprocess.Popen(train, cwd=work, stderr=subprocess.PIPE, text=True) as process:
        for line in process.stderr:
            if "termvectors2.bin" in line:
                process.kill()
                return indexed - began, time.time() - indexed
    raise SystemExit("Semantic Vectors ended before its second training cycle")
