"""Device configuration, and the choice of precision and compiler for the hardware."""

import platform
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from advskm_tf.backend import ONEDNN_ENABLED, tf, tf_config
from advskm_tf.networks.factory import ComputePolicy
from advskm_tf.utils import gpus, process
from advskm_tf.utils.errors import UserError

# TensorFlow does not report a GPU's size. This is assumed when `gpumem` is 0.
_ASSUMED_GPU_MEBIBYTES = 8192


@dataclass(frozen=True)
class ExecutionConfig:
    """How the training step runs on a device."""

    device: str
    policy: ComputePolicy
    # Whether XLA compiles whole calls of many steps.
    xla: bool = False
    # The limit on windows × time steps in one call: enough to hide its overhead, and few enough that
    # a signal is handled within seconds.
    samples_per_call: int = 200_000
    # The limit on the size of one call's input windows.
    bytes_per_call: float = 2**27
    # Training data up to this size is kept on the device.
    resident_bytes: float = 0

    def __str__(self) -> str:
        return f"{self.device}, {self.policy.precision}{', XLA' if self.xla else ''}"


def choose_execution(precision: str = "auto", gpumem: float = 0) -> ExecutionConfig:
    """Configure the device, and return the fastest way to train on it."""
    gpu = configure_device(gpumem)
    if gpu is None:
        auto = "bfloat16" if _has_cpu_bfloat16() else "float32"
        return ExecutionConfig("CPU", ComputePolicy(auto if precision == "auto" else precision, "cpu"))

    details = tf.config.experimental.get_device_details(gpu)
    auto = "bfloat16" if details.get("compute_capability", (0, 0)) >= (8, 0) else "float32"
    memory_bytes = (gpumem or _ASSUMED_GPU_MEBIBYTES) * 2**20
    return ExecutionConfig(
        details.get("device_name", "GPU"),
        ComputePolicy(auto if precision == "auto" else precision, "gpu"),
        # Apple's GPU plugin has no XLA compiler.
        xla=platform.system() != "Darwin",
        samples_per_call=2_000_000,
        # A call's input exists twice, as gathered parts and as their concatenation.
        bytes_per_call=memory_bytes / 16,
        resident_bytes=memory_bytes / 4,
    )


def configure_device(gpumem: float = 0) -> tf.config.PhysicalDevice | None:
    """Limit TensorFlow's use of GPU memory, and return the GPU to use, or None for the CPU.

    Call this before the first op. The first GPU is capped at `gpumem` MiB; if that is 0, memory is
    allocated on demand. A process that has already used or configured its GPUs is left as it is.
    """
    visible = tf.config.get_visible_devices("GPU")
    if not visible:
        if not tf.config.list_physical_devices("GPU"):
            _warn_about_unusable_gpus()
        return None
    if any(map(tf.config.get_logical_device_configuration, visible)):
        return visible[0]
    # TensorFlow raises RuntimeError once its devices are initialised.
    with suppress(RuntimeError):
        if gpumem or process.is_dedicated:
            visible = visible[:1]
            tf.config.set_visible_devices(visible, "GPU")
        if gpumem:
            limit = tf.config.LogicalDeviceConfiguration(gpumem)
            tf.config.set_logical_device_configuration(visible[0], [limit])
        else:
            for gpu in visible:
                tf.config.experimental.set_memory_growth(gpu, True)
    return visible[0]


class _GpuOpSettings:
    """Enables deterministic ops and disables TF32 while at least one thread is inside the context.

    Both settings are global to the process, so the last thread to leave restores the caller's values.
    """

    def __init__(self) -> None:
        self._lock, self._user_count, self._restore = threading.Lock(), 0, ExitStack()

    def __enter__(self) -> None:
        with self._lock:
            if not self._user_count:
                if not tf_config.is_op_determinism_enabled():
                    tf_config.enable_op_determinism()
                    self._restore.callback(tf_config.disable_op_determinism)
                tf32_was_enabled = tf_config.tensor_float_32_execution_enabled()
                tf_config.enable_tensor_float_32_execution(False)
                self._restore.callback(tf_config.enable_tensor_float_32_execution, tf32_was_enabled)
            self._user_count += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._user_count -= 1
            if not self._user_count:
                self._restore.close()


_GPU_OP_SETTINGS = _GpuOpSettings()


@contextmanager
def use_device() -> Iterator[None]:
    """Run the block's ops reproducibly and in true float32, and name the flags if memory runs out."""
    is_gpu = bool(tf.config.get_visible_devices("GPU"))
    try:
        with _GPU_OP_SETTINGS if is_gpu else ExitStack():
            yield
    except (tf.errors.ResourceExhaustedError, tf.errors.InternalError) as error:
        # A copy to a full GPU fails with this InternalError.
        if isinstance(error, tf.errors.InternalError) and "Dst tensor is not init" not in error.message:
            raise
        cause = "out of GPU memory; raise --gpumem (0 for no cap), or" if is_gpu else "out of memory;"
        raise UserError(f"{cause} lower --train_batch, --eval_batch or --ensemble") from error


@cache
def _warn_about_unusable_gpus() -> None:
    gpus.list_usable_gpus()


def _has_cpu_bfloat16() -> bool:
    """Return whether oneDNN can use bfloat16 instructions. Emulated bfloat16 is slower than float32."""
    cpuinfo = Path("/proc/cpuinfo")
    return ONEDNN_ENABLED and cpuinfo.exists() and "avx512_bf16" in cpuinfo.read_text()
