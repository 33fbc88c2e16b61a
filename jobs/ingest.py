"""The spark-submit entry for `phenospark ingest`."""

from phenospark.cli import run

run("ingest")
