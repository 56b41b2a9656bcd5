"""A machine: move a bearing fault classifier to a new pump, and notice a fault that it has never seen.

Uses simulated vibration.
"""

import numpy as np

from advskm_tf import AdvSKMClassifier

rng, time = np.random.default_rng(0), np.arange(512)
# Impacts per sample. Each impact makes the housing ring at its own resonance.
IMPACT_RATES = {"healthy": 0, "outer race": 1 / 64, "inner race": 1 / 24}


def record_windows(labels: np.ndarray, resonance: float, gain: float) -> np.ndarray:
    """Return one simulated window [time, 1] for each label."""
    rates = np.array([IMPACT_RATES[label] for label in labels])[:, None]
    cycles = (time * rates + rng.random(rates.shape)) % 1
    ringing = (rates > 0) * np.exp(-6 * cycles) * np.sin(resonance * time)
    return gain * (3 * ringing + rng.normal(0, 0.4, ringing.shape))[..., None]


y = np.tile(list(IMPACT_RATES), 60)
X = record_windows(y, resonance=1.0, gain=1.0)
X_new, X_test = (record_windows(y, resonance=1.6, gain=2.5) for _ in range(2))

# Train once, on the test rig. Adapting needs only this model, and not the rig's recordings.
model = AdvSKMClassifier().fit(X, y)  # This warns that no target was given yet.
print(f"The rig's model on the new pump: {model.score(X_test, y):.1%}")
adapted = model.adapt(X_new)
print(f"Adapted, without labels: {adapted.score(X_test, y):.1%}")

imbalance = X_test[y == "healthy"] + 4 * np.sin(0.1 * time)[:, None]
print(f"Windows of a new fault that are marked unknown: {np.mean(adapted.novelty_score(imbalance) > 1):.1%}")
