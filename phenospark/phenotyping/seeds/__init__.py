"""From what a user types to a phenotype's concepts, and a preview of what they would bring in."""
