"""The GPU path, on a CPU: TensorFlow's device list is replaced, and the GPU's settings are real."""

import os
import random
import subprocess
import sys
from dataclasses import replace
from unittest.mock import Mock, call

import numpy as np
import pytest

from advskm_tf import AdvSKMClassifier, registry
from advskm_tf.backend import tf, tf_config
from advskm_tf.data.task import create_task
from advskm_tf.data.types import Windows
from advskm_tf.networks.factory import STOCK_POLICY
from advskm_tf.training import device
from advskm_tf.training.batches import BatchLoader
from advskm_tf.training.trainer import Trainer
from advskm_tf.utils import process
from advskm_tf.utils.errors import UserError

GPUS = [tf.config.PhysicalDevice(f"/physical_device:GPU:{index}", "GPU") for index in range(2)]


@pytest.fixture
def fake_gpus(monkeypatch):
    """Make the device module see two GPUs of compute capability 9, and record how it configures them."""
    config = Mock(LogicalDeviceConfiguration=tf.config.LogicalDeviceConfiguration)
    config.get_visible_devices.return_value = GPUS
    config.get_logical_device_configuration.return_value = None
    config.experimental.get_device_details.return_value = {"compute_capability": (9, 0)}
    monkeypatch.setattr(device, "tf", Mock(config=config, errors=tf.errors))
    monkeypatch.setattr(device.platform, "system", lambda: "Linux")
    monkeypatch.setattr(process, "is_dedicated", False)
    return config


def get_op_settings():
    return tf_config.is_op_determinism_enabled(), tf_config.tensor_float_32_execution_enabled()


# A method's loss and a backbone are independent parts of the program, so each is compiled once.
# Names that share a specification, such as dann and codats, are one method.
METHOD_NAMES = list(
    {
        repr(registry.METHODS[name]): name
        for name in registry.NETWORK_METHODS
        if not registry.METHODS[name].channel_matching
    }.values()
)
CASES = [*((method, "fcn_small") for method in METHOD_NAMES), *(("none", model) for model in registry.MODELS)]


@pytest.mark.parametrize(("method", "model"), dict.fromkeys(CASES))
def test_training_with_xla_determinism_and_bfloat16(create_config, task, fake_gpus, method, model):
    trainer = Trainer(create_config(method=method, model=model, steps=1, adv_steps=1, precision="auto"), task)
    assert str(trainer.execution) == "GPU, bfloat16, XLA"
    initial = trainer.ensemble.get_weights()
    trained = trainer.fit().ensemble.get_weights()
    first_kernel = next(name for name in initial if name.endswith("/kernel") and "transform" not in name)
    assert not np.array_equal(trained[first_kernel], initial[first_kernel])


@pytest.mark.parametrize(
    ("method", "model"),
    [("advskm", "fcn_small"), ("dann", "lstmfcn"), ("vrada", "fcn"), ("dan", "fcn_small")],
)
# Without a device name, TensorFlow runs an unseeded random op to find the device.
@pytest.mark.filterwarnings("ignore:device_name is being deprecated")
def test_the_xla_program_matches_the_stock_one(create_config, task, fake_gpus, method, model):
    config = create_config(method=method, model=model, steps=9, lr=1e-4)
    stock, compiled = (
        Trainer(config, task, device.ExecutionConfig("CPU", STOCK_POLICY)),
        Trainer(config, task),
    )
    # XLA draws other random numbers for dropout and noise.
    tolerance = 1e-3 if model == "fcn_small" else 0.3
    assert compiled.run_steps(10).loss == pytest.approx(stock.run_steps(10).loss, rel=tolerance)
    assert compiled.update_count == 10
    if method == "advskm":
        with device.use_device():
            batches = compiled.loader.get_batches(0, 10)
            program = compiled.program.experimental_get_compiler_ir(batches, 0)("optimized_hlo", "/CPU:0")
        assert '"known_trip_count":{"n":"10"}' in program
        assert "outfeed" not in program
        # Without this precision, a recent GPU computes float32 products in TF32.
        assert "operand_precision={highest,highest}" in program


@pytest.mark.parametrize("caller_settings", [(False, True), (True, False)])
def test_op_settings_are_restored_after_nested_use_and_errors(fake_gpus, caller_settings):
    is_deterministic, uses_tf32 = caller_settings
    tf_config.enable_op_determinism() if is_deterministic else None
    tf_config.enable_tensor_float_32_execution(uses_tf32)
    try:
        with pytest.raises(ZeroDivisionError), device.use_device():
            with device.use_device():
                pass
            assert get_op_settings() == (True, False)
            raise ZeroDivisionError
        assert get_op_settings() == caller_settings
    finally:
        tf_config.disable_op_determinism()
        tf_config.enable_tensor_float_32_execution(True)


def test_the_estimator_leaves_the_process_unchanged(fake_gpus, task):
    def get_process_state():
        return get_op_settings(), dict(os.environ), random.getstate(), np.random.get_state()[1].tolist()

    before, source = get_process_state(), task.sources[0]
    AdvSKMClassifier("ddc", steps=0).fit(source.x, source.y, X_target=task.target).predict(task.target)
    assert get_process_state() == before
    fake_gpus.set_visible_devices.assert_not_called()
    fake_gpus.experimental.set_memory_growth.assert_has_calls([call(gpu, True) for gpu in GPUS])


def test_importing_tensorflow_leaves_the_environment_unchanged():
    script = (
        "import os; before = dict(os.environ); import advskm_tf.backend; print(*os.environ.keys() - before)"
    )
    environment = {name: value for name, value in os.environ.items() if not name.startswith(("TF_", "KERAS"))}
    added_names = subprocess.check_output([sys.executable, "-c", script], env=environment, text=True).split()
    assert not {"TF_CPP_MIN_LOG_LEVEL", "TF_ENABLE_ONEDNN_OPTS", "KERAS_BACKEND"} & set(added_names)


def test_a_command_uses_one_gpu_with_a_cap_or_on_demand(fake_gpus, monkeypatch):
    monkeypatch.setattr(process, "is_dedicated", True)
    device.configure_device()
    fake_gpus.set_visible_devices.assert_called_once_with(GPUS[:1], "GPU")
    fake_gpus.experimental.set_memory_growth.assert_called_once_with(GPUS[0], True)
    device.configure_device(2300)
    limit = tf.config.LogicalDeviceConfiguration(2300)
    fake_gpus.set_logical_device_configuration.assert_called_once_with(GPUS[0], [limit])


def test_a_gpu_that_is_already_configured_or_initialized_is_left_alone(fake_gpus):
    fake_gpus.set_visible_devices.side_effect = RuntimeError("cannot be modified after being initialized")
    assert device.configure_device(2300) == GPUS[0]
    fake_gpus.get_logical_device_configuration.return_value = [tf.config.LogicalDeviceConfiguration(100)]
    assert device.configure_device() == GPUS[0]
    fake_gpus.set_logical_device_configuration.assert_not_called()
    fake_gpus.experimental.set_memory_growth.assert_not_called()


def test_an_apple_gpu_trains_without_xla(fake_gpus, monkeypatch):
    monkeypatch.setattr(device.platform, "system", lambda: "Darwin")
    fake_gpus.experimental.get_device_details.return_value = {"device_name": "METAL"}
    assert str(device.choose_execution()) == "METAL, float32"


@pytest.mark.parametrize(("channel_count", "expected_step_count"), [(9, 100), (200, 10)])
def test_a_call_fits_in_the_default_gpumem(
    create_config, fake_gpus, monkeypatch, channel_count, expected_step_count
):
    x = np.zeros((2, 128, channel_count), np.float32)
    config = create_config(train_batch=128, steps=30000, gpumem=2300.0)
    trainer = Trainer(config, create_task([Windows(x, np.arange(2))], x, class_count=2))
    monkeypatch.setattr(trainer, "_call_program", lambda step_count: np.zeros((step_count, 3)))
    trainer.run_steps(30000)
    assert trainer.update_count == expected_step_count


@pytest.mark.parametrize(
    "error",
    [
        tf.errors.ResourceExhaustedError(None, None, "OOM when allocating tensor"),
        tf.errors.InternalError(None, None, "Failed copying input tensor: Dst tensor is not initialized."),
    ],
)
def test_running_out_of_gpu_memory_names_the_flag(create_config, task, fake_gpus, monkeypatch, error):
    trainer = Trainer(create_config(method="none"), replace(task, target=None))
    monkeypatch.setattr(BatchLoader, "get_batches", Mock(side_effect=error))
    with pytest.raises(UserError, match="out of GPU memory; raise --gpumem"):
        trainer.fit()
