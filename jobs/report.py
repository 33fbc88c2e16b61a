"""The spark-submit entry for `phenospark report`."""

from phenospark.cli import run

run("report")
