"""The spark-submit entry for `phenospark prune`."""

from phenospark.cli import run

run("prune")
