"""Starting Spark, and running Arrow kernels on it."""
