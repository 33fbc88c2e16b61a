"""The spark-submit entry for `phenospark evaluate`."""

from phenospark.cli import run

run("evaluate")
