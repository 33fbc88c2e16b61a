"""From records to direct and indirect associations."""
