"""One module per input format, all giving the same tables."""
