"""The spark-submit entry for `phenospark concepts`."""

from phenospark.cli import run

run("concepts")
