"""Spark's Python daemon for local mode, with the libraries imported once, before it forks its workers."""

import importlib
import sys

if __name__ == "__main__":
    # Spark puts its zipped sources first, which Python must compile anew at every start.
    sys.path[:] = [path for path in sys.path if not path.endswith("pyspark.zip")]
    for module in ("pandas", "pyspark.worker", "phenospark.phenotyping.cohorts", "phenospark.readers.intake"):
        importlib.import_module(module)
    importlib.import_module("pyspark.daemon").manager()
