"""The spark-submit entry for `phenospark explain`."""

from phenospark.cli import run

run("explain")
