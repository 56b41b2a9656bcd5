"""Import of the user's recordings: parsing, windowing, splitting, and writing them as a data set."""
