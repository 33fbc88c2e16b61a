"""Runs, manifests and publishing: the only code that touches a file system."""
