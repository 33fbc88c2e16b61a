"""From a model and records to rows of `scores`, and the evidence behind each score."""
