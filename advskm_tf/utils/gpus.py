"""GPU discovery that does not load TensorFlow into the calling process."""

import logging
import os
import re
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

logger = logging.getLogger(__name__)

# The value of CUDA_VISIBLE_DEVICES that hides all GPUs.
NO_GPU = "-1"

# Runs one op on the GPU, since a GPU can be listed and still be unusable.
_PROBE_SCRIPT = """
import tensorflow as tf
tf.config.set_soft_device_placement(False)
with tf.device(tf.config.list_logical_devices("GPU")[0].name):
    float(tf.reduce_sum(tf.ones(2)))
"""
_PROBE_ENVIRONMENT = {"TF_CPP_MIN_LOG_LEVEL": "0", "TF_FORCE_GPU_ALLOW_GROWTH": "true"}
# A line of TensorFlow's native log: severity, date, time, thread, source location, message.
_NATIVE_LOG_LINE = re.compile(r"^[IWE]\d{4} .*?\] (.*(?:cuda|gpu|cudnn).*)$", re.IGNORECASE | re.MULTILINE)


def list_nvidia_gpus() -> list[str]:
    """Return the NVIDIA GPUs that this process may use, as values for `CUDA_VISIBLE_DEVICES`."""
    # Where Slurm confines a job to its GPUs, it renumbers them in CUDA_VISIBLE_DEVICES.
    for variable in ("CUDA_VISIBLE_DEVICES", "SLURM_JOB_GPUS"):
        if variable in os.environ:
            return [gpu for gpu in os.environ[variable].split(",") if gpu not in ("", NO_GPU)]
    if not shutil.which("nvidia-smi"):
        return []
    command = ["nvidia-smi", "--query-gpu=uuid", "--format=csv,noheader"]
    process = subprocess.run(command, capture_output=True, text=True)
    return [] if process.returncode else process.stdout.split()


def list_usable_gpus() -> list[str]:
    """Return the NVIDIA GPUs on which TensorFlow can run an op, and warn about the others.

    Each GPU is probed in a subprocess, which takes a few seconds.
    """
    gpus = list_nvidia_gpus()
    with ThreadPoolExecutor() as pool:
        errors = dict(zip(gpus, pool.map(_probe_gpu, gpus), strict=True))
    for error in dict.fromkeys(filter(None, errors.values())):
        logger.warning(
            "Warning: TensorFlow cannot use GPU %s. Cause: %s\n"
            "Remedy: on Linux or WSL2, install the CUDA libraries with `pip install 'tensorflow[and-cuda]'`, "
            "and check the driver with nvidia-smi. To use the CPU without this warning, "
            "set CUDA_VISIBLE_DEVICES=-1.",
            ", ".join(gpu for gpu in gpus if errors[gpu] == error),
            error,
        )
    return [gpu for gpu in gpus if not errors[gpu]]


def _probe_gpu(gpu: str) -> str | None:
    """Return the reason that TensorFlow cannot use `gpu`, or None if it can."""
    process = subprocess.run(
        [sys.executable, "-P", "-c", _PROBE_SCRIPT],
        env=os.environ | _PROBE_ENVIRONMENT | {"CUDA_VISIBLE_DEVICES": gpu},
        capture_output=True,
        text=True,
        errors="replace",
    )
    if not process.returncode:
        return None
    messages = dict.fromkeys(_NATIVE_LOG_LINE.findall(process.stderr))
    return " ".join(messages) or "this build of TensorFlow has no GPU support."
