"""CWRU: bearing vibration with nine drive-end faults, and no healthy class.

Credit: the Case Western Reserve University Bearing Data Center. The copy states no licence.

Domains 0 and 1 are the drive-end sensor at loads 0 and 3; 2 and 3 are the fan-end sensor in the same
recordings. Each recording gives its first 40 windows of 1,024 samples at stride 2,048; the first 70% train.
"""

from collections.abc import Iterator

from scipy.io import loadmat

from benchmarks.suite_data.common import PathGetter, Window, split_recording

REPOSITORY = "XiongMeijing/CWRU-1"
COMMIT = "06ee2dbb5a323ace727a1d6ba97421869c8540b5"
CLASS_NAMES = ("B007", "B014", "B021", "IR007", "IR014", "IR021", "OR007@6", "OR014@6", "OR021@6")
SAMPLE_RATE = 12_000
SENSORS_AND_LOADS = (("DE", 0), ("DE", 3), ("FE", 0), ("FE", 3))
WINDOW_LENGTH, STRIDE, WINDOW_COUNT = 1024, 2048, 40


def read_windows(get_path: PathGetter) -> Iterator[Window]:
    """Yield the windows of every domain."""
    for domain, (sensor, load) in enumerate(SENSORS_AND_LOADS):
        for label, fault in enumerate(CLASS_NAMES):
            variables = loadmat(get_path(f"Data/12k_DE/{fault}_{load}.mat"))
            # Variable names start with the recording's number, as in X118_DE_time.
            (signal,) = (value for name, value in variables.items() if name.endswith(f"_{sensor}_time"))
            yield from split_recording(signal[: WINDOW_COUNT * STRIDE], WINDOW_LENGTH, STRIDE, label, domain)
