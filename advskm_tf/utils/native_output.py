"""Suppression of what native libraries print."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def discard_native_stderr() -> Iterator[None]:
    """Discard all output to file descriptor 2 in the block. TensorFlow and LiteRT print there unasked."""
    sys.stderr.flush()
    saved_stderr, null_device = os.dup(2), os.open(os.devnull, os.O_WRONLY)
    os.dup2(null_device, 2)
    try:
        yield
    finally:
        os.dup2(saved_stderr, 2)
        os.close(saved_stderr)
        os.close(null_device)
