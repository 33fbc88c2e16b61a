"""What each job does: read, call, write."""
