"""What the values are built from. The author of a port needs none of it."""
