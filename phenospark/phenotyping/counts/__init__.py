"""Records as sparse counts of concepts, whole or as they stood after each note. Every method scores these."""
