"""The built-in data sets: the simulated one, and the public ones with their archives and readers."""
