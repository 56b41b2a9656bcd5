"""The simulated data set: accelerometer subjects who differ in sensor orientation, frequency and gain."""

from typing import NamedTuple

import numpy as np

from advskm_tf.data import splits
from advskm_tf.data.types import DatasetInfo, Split, Windows

WINDOW_LENGTH = 128
SAMPLING_RATE_HZ = 50
WINDOWS_PER_ACTIVITY = 100
SENSOR_NOISE_STD = 0.12
GRAVITY = np.array([0.0, 0.0, 1.0])


class Activity(NamedTuple):
    """A class: a periodic acceleration with a fundamental and a second harmonic."""

    frequency_hz: float
    # Amplitudes in g, on the forward, lateral and vertical axes.
    fundamental: tuple[float, float, float]
    harmonic: tuple[float, float, float]


class Subject(NamedTuple):
    """A domain: the transformation that one simulated person applies to every activity."""

    # The sensor's rotation about each axis, in degrees.
    rotation: tuple[float, float, float]
    gain: float
    frequency_scale: float


ACTIVITIES = {
    "standing": Activity(0.6, fundamental=(0.08, 0.08, 0.02), harmonic=(0.02, 0.02, 0.02)),
    "walking": Activity(1.8, fundamental=(0.25, 0.10, 0.40), harmonic=(0.10, 0.05, 0.10)),
    "stairs": Activity(1.6, fundamental=(0.15, 0.20, 0.45), harmonic=(0.10, 0.10, 0.35)),
    "running": Activity(2.7, fundamental=(0.40, 0.20, 0.80), harmonic=(0.20, 0.10, 0.25)),
    "cycling": Activity(1.3, fundamental=(0.40, 0.25, 0.15), harmonic=(0.05, 0.05, 0.05)),
}
SUBJECTS = {
    "1": Subject((0, 0, 0), gain=1.0, frequency_scale=1.0),
    "2": Subject((35, -25, 10), gain=0.7, frequency_scale=1.08),
    "3": Subject((-25, 15, -15), gain=0.75, frequency_scale=0.95),
    "4": Subject((15, 40, 20), gain=1.4, frequency_scale=0.88),
    "5": Subject((-15, -30, 0), gain=0.85, frequency_scale=1.12),
    "6": Subject((30, -20, -20), gain=1.5, frequency_scale=1.05),
    "7": Subject((-35, -5, 25), gain=1.3, frequency_scale=0.92),
    "8": Subject((-5, -40, 35), gain=1.2, frequency_scale=1.15),
}
DATASET_INFO = DatasetInfo(
    "demo",
    domains=tuple(SUBJECTS),
    class_names=tuple(ACTIVITIES),
    channel_names=("acc_x", "acc_y", "acc_z"),
    sensors=((0, 1, 2),),
    is_simulated=True,
    sample_rate=SAMPLING_RATE_HZ,
)


def generate_domain(domain: str) -> dict[Split, Windows]:
    """Simulate and split the windows of one subject, seeded by `domain`."""
    from scipy.spatial.transform import Rotation

    subject, rng = SUBJECTS[domain], np.random.default_rng(int(domain))
    motion = np.concatenate([_simulate_motion(activity, subject, rng) for activity in ACTIVITIES.values()])
    # The sensor's orientation also varies slightly between windows.
    angles = subject.rotation + rng.normal(0, 4, (len(motion), 3))
    x = (motion + GRAVITY) @ Rotation.from_euler("xyz", angles, degrees=True).as_matrix()
    x += rng.normal(0, SENSOR_NOISE_STD, x.shape)
    y = np.repeat(np.arange(len(ACTIVITIES), dtype=np.int32), WINDOWS_PER_ACTIVITY)
    return splits.split_windows(Windows(x.astype(np.float32), y))


def _simulate_motion(activity: Activity, subject: Subject, rng: np.random.Generator) -> np.ndarray:
    per_window, per_axis = (WINDOWS_PER_ACTIVITY, 1, 1), (WINDOWS_PER_ACTIVITY, 1, 3)
    seconds = np.arange(WINDOW_LENGTH)[:, None] / SAMPLING_RATE_HZ
    frequency = activity.frequency_hz * subject.frequency_scale * rng.lognormal(0, 0.1, per_window)
    phase = 2 * np.pi * (frequency * seconds + rng.random(per_window))
    offsets = np.array([0.9, 2.1, 0.0])  # the phase offset of each axis
    signal = activity.fundamental * np.sin(phase + offsets) + activity.harmonic * np.sin(2 * phase - offsets)
    return signal * subject.gain * rng.lognormal(0, 0.3, per_axis)
