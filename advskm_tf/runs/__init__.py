"""Run directories, and the training loop that writes them."""
