"""Data sets: what exists, how it is read and split, and its records."""
