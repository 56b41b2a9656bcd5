"""TensorFlow and Keras, imported without log output. The package imports both from here, lazily."""

import gc
import os
import platform
import re
from collections.abc import Iterator
from contextlib import contextmanager

from advskm_tf.utils.native_output import discard_native_stderr

__all__ = ["ONEDNN_ENABLED", "format_op_error", "keras", "tape_record", "tf", "tf_config"]


@contextmanager
def _pause_garbage_collection() -> Iterator[None]:
    """Importing creates many long-lived objects, and would spend a fifth of its time on scanning them."""
    enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if enabled:
            gc.enable()


@contextmanager
def _set_default_environment(defaults: dict[str, str]) -> Iterator[None]:
    """Set the variables that are unset, for the duration of the block."""
    added = {name: value for name, value in defaults.items() if name not in os.environ}
    os.environ.update(added)
    try:
        yield
    finally:
        for name in added:
            del os.environ[name]


# The libraries read these once, as they load.
_DEFAULT_ENVIRONMENT = {
    "TF_CPP_MIN_LOG_LEVEL": "3",
    # oneDNN is off by default on x86 processors without AVX-512, where it is faster all the same.
    "TF_ENABLE_ONEDNN_OPTS": "1" if platform.machine() in ("x86_64", "AMD64") else "0",
    "KERAS_BACKEND": "tensorflow",
}

with _set_default_environment(_DEFAULT_ENVIRONMENT), discard_native_stderr(), _pause_garbage_collection():
    import keras
    import tensorflow as tf

    # `tf.custom_gradient` registers each use globally, which keeps its graph alive until the process ends.
    from tensorflow.python.eager import record as tape_record

    # The public API can enable op determinism, but can neither query nor disable it.
    from tensorflow.python.framework import config as tf_config

    ONEDNN_ENABLED = os.environ["TF_ENABLE_ONEDNN_OPTS"] != "0"


def format_op_error(error: Exception) -> str:
    """Return TensorFlow's error message without the op and device that it adds."""
    return re.sub(r"\{\{.*?\}\}|\[Op:.*", "", " ".join(str(error).split())).strip()
