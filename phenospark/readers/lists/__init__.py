"""The small files that people type, which the driver reads whole."""
