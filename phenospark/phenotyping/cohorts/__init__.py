"""What follows from rows of `scores`: labels, cohorts, tallies, studies and PheWAS tables."""
