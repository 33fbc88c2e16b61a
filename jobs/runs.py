"""The spark-submit entry for `phenospark runs`."""

from phenospark.cli import run

run("runs")
