"""Takes committed rows from the delivery topics to their destinations."""
