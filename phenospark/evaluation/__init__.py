"""Metrics, baseline methods and chart review. Gold labels are used here and nowhere else."""
