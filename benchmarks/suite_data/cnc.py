"""CNC: 3-axis vibration of milling machines during eight operations.

Credit: Tnani, Feil and Diepold, Procedia CIRP 2022. CC BY 4.0.

The domains are machines M01 to M03. Of each machine's good runs of an operation, a random 20 are used, and 14
of those train. Each run gives three random windows of 512 samples from its middle 80%, divided by 1,000.
"""

from collections.abc import Iterator

import h5py
import numpy as np

from benchmarks.suite_data.common import PathGetter, Window

REPOSITORY = "boschresearch/CNC_Machining"
COMMIT = "1eca8276d4c1412bbc32019f6d01bddca9ce7f71"
SAMPLE_RATE = 2000
MACHINES = ("M01", "M02", "M03")
PERIODS = ("Feb_2019", "Aug_2019", "Feb_2020", "Aug_2020", "Feb_2021", "Aug_2021")
# The number of good runs at COMMIT, by operation, machine and period. Runs are numbered from 0 in a period.
GOOD_RUN_COUNTS = {
    "OP01": ((5, 14, 4, 0, 15, 0), (3, 21, 6, 5, 12, 4), (0, 20, 14, 4, 5, 4)),
    "OP02": ((5, 16, 4, 0, 15, 5), (3, 21, 7, 5, 12, 4), (0, 22, 14, 4, 6, 5)),
    "OP04": ((5, 15, 0, 0, 12, 2), (3, 11, 0, 5, 6, 4), (0, 20, 11, 4, 5, 2)),
    "OP05": ((3, 16, 4, 0, 9, 2), (1, 18, 6, 4, 11, 2), (0, 21, 7, 4, 4, 2)),
    "OP07": ((5, 16, 4, 0, 15, 3), (3, 21, 7, 5, 12, 4), (0, 22, 14, 6, 6, 5)),
    "OP08": ((3, 14, 4, 0, 9, 1), (1, 18, 6, 4, 11, 2), (0, 21, 10, 2, 4, 2)),
    "OP10": ((3, 14, 4, 0, 8, 0), (1, 18, 6, 4, 13, 2), (0, 20, 10, 3, 4, 2)),
    "OP12": ((3, 18, 4, 0, 9, 0), (1, 18, 6, 4, 10, 3), (0, 20, 10, 2, 6, 4)),
}
CLASS_NAMES = tuple(GOOD_RUN_COUNTS)
RUN_COUNT, TRAIN_RUN_COUNT = 20, 14
WINDOW_LENGTH, WINDOWS_PER_RUN = 512, 3


def list_good_runs(domain: int, operation: str) -> list[str]:
    """Return the repository paths of one machine's good runs of `operation`."""
    machine = MACHINES[domain]
    return [
        f"data/{machine}/{operation}/good/{machine}_{period}_{operation}_{number:03}.h5"
        for period, count in zip(PERIODS, GOOD_RUN_COUNTS[operation][domain], strict=True)
        for number in range(count)
    ]


def read_windows(get_path: PathGetter) -> Iterator[Window]:
    """Yield the windows of every domain."""
    random_state = np.random.RandomState(0)  # Its stream, unlike Generator's, is fixed across NumPy versions.
    for domain in range(len(MACHINES)):
        for label, operation in enumerate(CLASS_NAMES):
            runs = random_state.choice(list_good_runs(domain, operation), RUN_COUNT, replace=False)
            for index, run in enumerate(runs):
                with h5py.File(get_path(str(run)), "r") as file:
                    signal = file["vibration_data"][:] / 1000
                margin = len(signal) // 10
                last_start = len(signal) - margin - WINDOW_LENGTH
                for start in random_state.randint(margin, last_start + 1, WINDOWS_PER_RUN):
                    values = signal[start : start + WINDOW_LENGTH]
                    yield Window(values, label, domain, index < TRAIN_RUN_COUNT)
