"""Build the benchmark suite's six data sets from public copies of the original files.

Each .npz file holds `x` (float16, [window, time, channel]), `y`, `domain`, `train`, `class_names` and
`sample_rate`. Nothing is standardised, and no train window overlaps a test window. The module of each data
set gives its credit, terms and protocol.
"""

import importlib
from functools import partial
from pathlib import Path

NAMES = ("cnc", "emg_uci", "mitbih", "ssvep", "wisdm_watch", "cwru")


def get_suite_path(name: str, directory: Path) -> Path:
    """Return the path of `name`.npz in `directory`, building the file first if it is absent.

    The original files are read from `directory`/raw/`name`, under their paths in the module's `REPOSITORY`.
    Those that are missing are downloaded.
    """
    from advskm_tf.utils.errors import require_choice
    from benchmarks.suite_data.common import get_raw_path, write_windows

    require_choice("data set", name, NAMES)
    path = directory / f"{name}.npz"
    if not path.exists():
        module = importlib.import_module(f"{__name__}.{name}")
        get_path = partial(get_raw_path, module.REPOSITORY, module.COMMIT, directory / "raw" / name)
        write_windows(path, module.read_windows(get_path), module.CLASS_NAMES, module.SAMPLE_RATE)
    return path
