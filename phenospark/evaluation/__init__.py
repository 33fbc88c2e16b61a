"""Accuracy against gold labels. They are used here and nowhere else."""
