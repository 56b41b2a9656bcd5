"""SSVEP exoskeleton: eight EEG channels at rest, or while watching LEDs that flicker at one of three rates.

Credit: Kalunga et al., Neurocomputing 2016. CC0.

The domains are subjects 1 to 10, with two sessions each. Signals are high-passed at 5 Hz, resampled from 256
to 64 Hz and multiplied by 1,000. A trial gives windows of two seconds that start 1, 2 and 3 seconds after its
cue. A session has eight trials of each class, and the first six train.
"""

import struct
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from scipy.signal import butter, resample_poly, sosfiltfilt

from benchmarks.suite_data.common import PathGetter, Window

REPOSITORY = "sylvchev/dataset-ssvep-exoskeleton"
COMMIT = "faf331c1707135a62fcf08db6575d1553c56e196"
CLASS_NAMES = ("rest", "13 Hz", "17 Hz", "21 Hz")
EVENT_CODES = (1, 2, 4, 3)
SAMPLE_RATE = 64
# Each subject's first two sessions, omitting those that the authors exclude (subjects 8 and 10) and a
# duplicate of a session of subject 3 (subject 7).
SESSIONS = (
    ("2012.07.06-19.02.16", "2012.07.06-19.06.14"),
    ("2012.07.19-17.36.23", "2012.07.19-17.41.14"),
    ("2012.07.11-15.25.23", "2012.07.11-15.33.08"),
    ("2012.07.18-17.52.30", "2012.07.18-17.56.53"),
    ("2012.07.19-11.24.02", "2012.07.19-11.28.18"),
    ("2012.07.20-12.20.55", "2012.07.20-12.26.47"),
    ("2012.07.18-09.15.30", "2012.07.18-09.21.13"),
    ("2013.04.06-16.29.18", "2013.04.06-16.35.05"),
    ("2013.04.09-17.32.29", "2013.04.09-17.39.37"),
    ("2014.02.26-15.32.36", "2014.02.26-15.40.22"),
)
DATA_BUFFER_TAG, EVENT_LIST_TAG = 300, 3561
CHANNEL_COUNT, DECIMATION_FACTOR, TRAIN_TRIAL_COUNT = 8, 4, 6


def read_fif_values(path: Path, tag_kind: int, dtype: str) -> np.ndarray:
    """Return the concatenated values of the tags of `tag_kind` in a FIF file whose tags are contiguous."""
    content, offset, payloads = path.read_bytes(), 0, []
    while offset < len(content):
        kind, _type, size, _next = struct.unpack_from(">iiIi", content, offset)
        offset += 16 + size
        if kind == tag_kind:
            payloads.append(content[offset - size : offset])
    return np.frombuffer(b"".join(payloads), dtype)


def read_windows(get_path: PathGetter) -> Iterator[Window]:
    """Yield the windows of every domain."""
    high_pass = butter(4, 5, "highpass", fs=SAMPLE_RATE * DECIMATION_FACTOR, output="sos")
    for domain, sessions in enumerate(SESSIONS):
        for session in sessions:
            stem = f"subject{domain + 1:02}/record-[{session}]"
            samples = read_fif_values(get_path(f"{stem}_raw.fif"), DATA_BUFFER_TAG, ">f4").astype(float)
            # Each event is a sample index, an unused value and a code.
            events = read_fif_values(get_path(f"{stem}-eve.fif"), EVENT_LIST_TAG, ">i4").reshape(-1, 3)
            filtered = sosfiltfilt(high_pass, samples.reshape(-1, CHANNEL_COUNT), axis=0)
            signal = 1000 * resample_poly(filtered, 1, DECIMATION_FACTOR)
            for label, code in enumerate(EVENT_CODES):
                for index, cue in enumerate(events[events[:, 2] == code, 0] // DECIMATION_FACTOR):
                    for second in (1, 2, 3):
                        values = signal[cue + second * SAMPLE_RATE : cue + (second + 2) * SAMPLE_RATE]
                        yield Window(values, label, domain, index < TRAIN_TRIAL_COUNT)
