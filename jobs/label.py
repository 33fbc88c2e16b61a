"""The spark-submit entry for `phenospark label`."""

from phenospark.cli import run

run("label")
