"""Prediction and export from a trained run."""
