"""Conversion of older stored formats, on reading. The stored files are never modified."""
