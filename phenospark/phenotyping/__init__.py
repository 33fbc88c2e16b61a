"""From records and knowledge to cohorts: bags, vectors, graphs, activation and calibration."""
