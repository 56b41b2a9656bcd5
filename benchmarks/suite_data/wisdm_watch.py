"""WISDM watch: a 3-axis wrist accelerometer during six activities.

Credit: Weiss, Yoneda and Hayajneh, IEEE Access 2019. Understood to be CC BY 4.0; the copy, which has two
minutes of each activity and no timestamps, states no licence.

The domains are subjects 1600 to 1609. Windows have 128 samples at stride 64. The first 70% of each
recording's windows train, and the next one, which overlaps them, is dropped.
"""

from collections.abc import Iterator

import numpy as np

from benchmarks.suite_data.common import PathGetter, Window, split_recording

REPOSITORY = "Chrissi2802/WISDM---Biometric-time-series-data-classification"
COMMIT = "09ef9890cee5d2f3e3b3f8ce31d246c9fe56b91f"
CLASS_NAMES = ("walking", "jogging", "stairs", "sitting", "standing", "kicking")
ACTIVITY_CODES = "ABCDEM"
SAMPLE_RATE = 20
SUBJECTS = range(1600, 1610)
WINDOW_LENGTH, STRIDE = 128, 64


def read_windows(get_path: PathGetter) -> Iterator[Window]:
    """Yield the windows of every domain."""
    for domain, subject in enumerate(SUBJECTS):
        text = get_path(f"Datasets/train/data_{subject}_accel_watch.txt").read_text(encoding="ascii")
        # Each line is "subject,activity,x,y,z;".
        rows = np.array([line.rstrip(";").split(",") for line in text.split()])
        for label, code in enumerate(ACTIVITY_CODES):
            signal = rows[rows[:, 1] == code, 2:].astype(float)
            yield from split_recording(signal, WINDOW_LENGTH, STRIDE, label, domain)
