"""The spark-submit entry for `phenospark export`."""

from phenospark.cli import run

run("export")
