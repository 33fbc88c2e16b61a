"""The spark-submit entry for `phenospark demo`."""

from phenospark.cli import run

run("demo")
