"""Grids of runs, and their local and Slurm executors."""
