"""Simulated windows whose classes differ in frequency."""

import numpy as np

from advskm_tf.data.types import Windows

FREQUENCIES = np.array([0.25, 0.6, 1.2, 2.2, 2.9])


def simulate_windows(counts=(30, 30, 30), seed=0, gain=1.0, noise=0.3, length=48, channel_count=3):
    """Return `counts[k]` windows of class k, in order."""
    rng = np.random.default_rng(seed)
    y = np.repeat(np.arange(len(counts), dtype=np.int32), counts)
    phases = FREQUENCIES[y, None] * np.arange(length) + rng.uniform(0, 7, (len(y), 1))
    waves = np.sin(phases[..., None] + np.arange(channel_count))
    return Windows((gain * (waves + rng.normal(0, noise, waves.shape))).astype(np.float32), y)
