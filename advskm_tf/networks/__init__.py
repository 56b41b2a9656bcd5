"""Keras layers and backbones, which know nothing of training."""
