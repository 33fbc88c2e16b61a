"""The spark-submit entry for `phenospark sample`."""

from phenospark.cli import run

run("sample")
