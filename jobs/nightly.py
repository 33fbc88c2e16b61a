"""The spark-submit entry for `phenospark nightly`."""

from phenospark.cli import run

run("nightly")
