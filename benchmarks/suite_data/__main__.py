"""Download and build the suite's data sets that are absent from a directory.

python -m benchmarks.suite_data --directory=DIR
"""

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path

from advskm_tf.utils.errors import UserError
from benchmarks.suite_data import NAMES, get_suite_path


def main(arguments: Sequence[str] | None = None) -> None:
    """Print the path of each data set once it exists."""
    parser = argparse.ArgumentParser(prog="python -m benchmarks.suite_data", description=__doc__)
    parser.add_argument(
        "--directory", type=Path, required=True, help="output directory; downloads are cached in its raw/"
    )
    directory = parser.parse_args(arguments).directory
    try:
        for name in NAMES:
            print(get_suite_path(name, directory), flush=True)
    except (UserError, OSError) as error:
        sys.exit(f"error: {error}")


if __name__ == "__main__":
    main()
