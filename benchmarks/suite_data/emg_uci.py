"""EMG data for gestures (UCI): eight forearm channels during six static gestures.

Credit: Lobov, Krilova, Kastalskiy, Kazantsev and Makarov, Sensors 2018. CC BY 4.0, a third party states.

The domains are the 20 subjects in `SESSIONS`. Each has two files with two repetitions of every gesture; the
first three repetitions train. Windows have 200 rows at stride 100, scaled so that the sensor's range is
[-1, 1). The rate is nominal: most rows repeat the previous row.
"""

from collections.abc import Iterator

import numpy as np
import polars as pl

from benchmarks.suite_data.common import PathGetter, Window

REPOSITORY = "chiuedison/emg-signal-classifier"
COMMIT = "17d9b7fe6bb967ccd8f0748370fbf52e822d3ff8"
CLASS_NAMES = ("rest", "fist", "flexion", "extension", "radial deviation", "ulnar deviation")
SAMPLE_RATE = 1000
# The subject, date and two start times, which make up the file names.
SESSIONS = (
    (1, "22.03.16", "13-12", "13-13"),
    (3, "11.04.16", "09-32", "09-34"),
    (4, "24.04.16", "18-02", "18-03"),
    (5, "30.03.16", "10-28", "10-29"),
    (6, "11.04.16", "10-38", "10-40"),
    (7, "22.03.16", "18-48", "18-50"),
    (8, "23.03.16", "12-14", "12-16"),
    (9, "23.03.16", "12-41", "12-43"),
    (10, "21.03.16", "11-08", "11-10"),
    (12, "28.03.16", "11-35", "11-36"),
    (14, "15.04.16", "09-50", "09-51"),
    (15, "13.04.16", "08-49", "08-51"),
    (16, "25.04.16", "12-12", "12-14"),
    (17, "23.03.16", "11-19", "11-20"),
    (18, "21.03.16", "12-35", "12-37"),
    (19, "26.04.16", "12-10", "12-11"),
    (20, "22.03.16", "11-41", "11-43"),
    (21, "24.04.16", "20-28", "20-30"),
    (22, "28.03.16", "12-37", "12-39"),
    (23, "05.04.16", "13-18", "13-19"),
)
FULL_SCALE = 128e-5  # The files hold signed 8-bit samples times 1e-5.
WINDOW_LENGTH, STRIDE, TRAIN_REPETITION_COUNT = 200, 100, 3


def read_windows(get_path: PathGetter) -> Iterator[Window]:
    """Yield the windows of every domain."""
    for domain, (subject, date, *times) in enumerate(SESSIONS):
        segments = []
        for number, time in enumerate(times, 1):
            path = get_path(f"EMG_data_for_gestures-master/{subject:02}/{number}_raw_data_{time}_{date}.txt")
            # The columns are the time, eight channels and the class, which is 0 between gestures.
            table = pl.read_csv(path.read_bytes(), separator="\t", infer_schema=False)
            rows = table.cast(pl.Float64).to_numpy()
            segments += np.split(rows, np.flatnonzero(np.diff(rows[:, -1])) + 1)
        for label in range(len(CLASS_NAMES)):
            repetitions = [rows[:, 1:-1] / FULL_SCALE for rows in segments if rows[0, -1] == label + 1]
            for index, signal in enumerate(repetitions):
                for start in range(0, len(signal) - WINDOW_LENGTH + 1, STRIDE):
                    values = signal[start : start + WINDOW_LENGTH]
                    yield Window(values, label, domain, index < TRAIN_REPETITION_COUNT)
