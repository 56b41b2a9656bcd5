"""Time every command and public call on a small data set, and on ones that are large in one dimension.

python -m benchmarks.scaling [small] [sources] [length] [channels] [classes] [windows]
"""

import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

from benchmarks.measuring import print_row, run_advskm, run_python


class DatasetSize(NamedTuple):
    """The size of each dimension of a generated data set. The field names are the cases of `SIZES`."""

    sources: int = 1
    length: int = 128
    channels: int = 3
    classes: int = 6
    windows: int = 1000


SIZES = {
    "small": DatasetSize(),
    "sources": DatasetSize(sources=29, windows=15_000),
    "length": DatasetSize(length=5000),
    "channels": DatasetSize(channels=1000, windows=500),
    "classes": DatasetSize(classes=50),
    "windows": DatasetSize(length=32, windows=500_000),
}
WRITE_DATA_SCRIPT = """
import sys, numpy as np
sources, length, channels, classes, windows = map(int, sys.argv[1:])
rng = np.random.default_rng(0)
y = rng.integers(classes, size=windows)
x = rng.standard_normal((windows, length, channels), "f")
x += np.sin(np.outer(1 + y, np.arange(length) / 20).astype("f"))[..., None]
np.savez("data.npz", x=x, y=y, domain=np.arange(windows) % (sources + 1))
np.savez("new.npz", x=x)
"""
ESTIMATOR_SCRIPT = """
import time, numpy as np
from advskm_tf import AdvSKMClassifier
x, y, domain = (np.load("data.npz")[name] for name in ("x", "y", "domain"))
model, is_source = AdvSKMClassifier(channels_first=False), domain > 0
source, target = x[is_source], x[~is_source]
for call in (
    lambda: model.fit(source, y[is_source], X_target=target, sources=domain[is_source]),
    lambda: model.adapt(target),
    lambda: model.suggest_windows(target, 12),
    lambda: model.predict(x),
    lambda: model.novelty_score(x),
):
    start_time = time.perf_counter()
    call()
    print(f"{time.perf_counter() - start_time:.2f}")
"""
_RUN = "--run=d-a-advskm_plus"
COMMANDS = {
    "import": "import data.npz --name=d --nochannels_first",
    "train": "train --dataset=d --sources={sources} --target=0 --method=advskm_plus --uid=a",
    "eval": "eval --selection=last --output_file=result.yaml",
    "adapt": f"adapt {_RUN} new.npz",
    "suggest": f"suggest {_RUN} new.npz",
    "predict": f"predict {_RUN} new.npz --output=predictions.csv",
    "export": f"export {_RUN} --format=keras",
}


def measure_calls(size: DatasetSize, directory: Path) -> list[str]:
    """Generate a data set in `directory`, and return the seconds and peak GB of each call as table cells."""
    run_python(directory, "-c", WRITE_DATA_SCRIPT, *map(str, size))
    sources = ",".join(str(index + 1) for index in range(size.sources))
    usages = [
        run_advskm(directory, *command.format(sources=sources).split()) for command in COMMANDS.values()
    ]
    estimator_usage = run_python(directory, "-c", ESTIMATOR_SCRIPT)
    cells = [f"{usage.seconds:.1f} ({usage.peak_gigabytes:.1f})" for usage in usages]
    return [*cells, f"{' / '.join(estimator_usage.stdout.split())} ({estimator_usage.peak_gigabytes:.1f})"]


if __name__ == "__main__":
    calls = [
        *(f"`{name}`" for name in COMMANDS),
        "`fit` / `adapt` / `suggest_windows` / `predict` / `novelty_score`",
    ]
    print_row("Seconds (peak GB)", *calls, header=True)
    for case in sys.argv[1:] or SIZES:
        with tempfile.TemporaryDirectory() as temporary_directory:
            label = "small" if case == "small" else f"{getattr(SIZES[case], case):,} {case}"
            print_row(
                label.replace("length", "time steps"), *measure_calls(SIZES[case], Path(temporary_directory))
            )
