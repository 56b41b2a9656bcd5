"""Metrics, checkpoint selection and label-free diagnostics, without file access."""
