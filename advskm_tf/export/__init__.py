"""Export of a run's classifier, for use without this package."""
