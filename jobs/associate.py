"""The spark-submit entry for `phenospark associate`."""

from phenospark.cli import run

run("associate")
