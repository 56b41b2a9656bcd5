"""MIT-BIH Arrhythmia: ECG beats in the AAMI classes N, S and V.

Credit: Moody and Mark, IEEE EMB 2001; Goldberger et al., Circulation 2000. Understood to be ODC-By; the copy
states no licence.

The domains are six groups of the 44 records without paced beats. A window is 256 samples of lead MLII, in
millivolts, centred on an annotated beat. Each group gives a random 700 of its N beats and a third of its S
and V beats. The first 70% of each record trains, and windows that cross that boundary are dropped.
"""

import struct
from collections.abc import Iterator

import numpy as np

from benchmarks.suite_data.common import TRAIN_PERCENT, PathGetter, Window

REPOSITORY = "lxysl/mit-bih_ecg_recognition"
COMMIT = "6a1964c07733d59765334bb4cc28660254810a60"
CLASS_NAMES = ("normal", "supraventricular", "ventricular")
SAMPLE_RATE = 360
RECORD_GROUPS = (
    (103, 112, 115, 119, 200, 213, 232),
    (111, 122, 124, 203, 209, 210, 228),
    (100, 109, 114, 123, 208, 215, 222),
    (106, 116, 201, 202, 205, 212, 219, 234),
    (101, 105, 117, 207, 214, 223, 233),
    (108, 113, 118, 121, 220, 221, 230, 231),
)
# The WFDB annotation codes of the symbols N L R j e, then a J A S, then V E.
LABELS_BY_CODE = {1: 0, 2: 0, 3: 0, 11: 0, 34: 0, 4: 1, 7: 1, 8: 1, 9: 1, 5: 2, 10: 2}
SKIP_CODE, AUX_CODE = 59, 63
HALF_LENGTH, NORMAL_BEAT_COUNT = 128, 700


def decode_format_212(content: bytes) -> np.ndarray:
    """Return [time, 2] samples. Three bytes hold two signed 12-bit values, whose high bits are in byte 1."""
    first, middle, last = np.frombuffer(content, np.uint8).reshape(-1, 3).astype(np.int16).T
    samples = np.stack([first | (middle & 15) << 8, last | (middle >> 4) << 8], axis=1)
    return np.where(samples < 2048, samples, samples - 4096)


def decode_annotations(content: bytes) -> Iterator[tuple[int, int]]:
    """Yield the sample index and code of each annotation in an .atr file."""
    offset = sample_index = 0
    # A word has a 6-bit code and a 10-bit value. Codes above SKIP_CODE add fields to the last annotation.
    while word := struct.unpack_from("<H", content, offset)[0]:
        code, value = divmod(word, 1024)
        offset += 2
        if code < SKIP_CODE:
            sample_index += value
            yield sample_index, code
        elif code == SKIP_CODE:
            high, low = struct.unpack_from("<hH", content, offset)
            sample_index += (high << 16) + low
            offset += 4
        elif code == AUX_CODE:
            offset += value + value % 2


def read_beats(get_path: PathGetter, record: int, domain: int) -> Iterator[Window]:
    """Yield a window for each beat of `record` that lies wholly within the train or the test part."""
    header, data, annotations = (get_path(f"ecg_data/{record}.{suffix}") for suffix in ("hea", "dat", "atr"))
    leads = [line.split() for line in header.read_text(encoding="ascii").splitlines()[1:3]]
    channel = [fields[-1] for fields in leads].index("MLII")
    gain, baseline = float(leads[channel][2]), int(leads[channel][4])
    signal = (decode_format_212(data.read_bytes())[:, [channel]] - baseline) / gain
    boundary = len(signal) * TRAIN_PERCENT // 100
    for sample_index, code in decode_annotations(annotations.read_bytes()):
        start, end = sample_index - HALF_LENGTH, sample_index + HALF_LENGTH
        if code in LABELS_BY_CODE and start >= 0 and end <= len(signal) and not start < boundary < end:
            yield Window(signal[start:end], LABELS_BY_CODE[code], domain, end <= boundary)


def read_windows(get_path: PathGetter) -> Iterator[Window]:
    """Yield the windows of every domain."""
    random_state = np.random.RandomState(0)  # Its stream, unlike Generator's, is fixed across NumPy versions.
    for domain, records in enumerate(RECORD_GROUPS):
        beats = [beat for record in records for beat in read_beats(get_path, record, domain)]
        for label in range(len(CLASS_NAMES)):
            candidates = [beat for beat in beats if beat.label == label]
            count = NORMAL_BEAT_COUNT if label == 0 else len(candidates) // 3
            yield from (candidates[i] for i in sorted(random_state.permutation(len(candidates))[:count]))
