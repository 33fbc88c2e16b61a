"""One file's bytes as tables or records, without Spark."""
