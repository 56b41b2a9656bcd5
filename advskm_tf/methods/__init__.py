"""Adaptation methods: one module per family."""
