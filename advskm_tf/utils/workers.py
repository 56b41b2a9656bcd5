"""Worker processes that divide the CPU cores, or use one GPU each."""

import multiprocessing
import os
import threading
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import AbstractContextManager
from functools import cache
from typing import Any

from threadpoolctl import ThreadpoolController

from advskm_tf.utils.log_config import configure_logging
from advskm_tf.utils.process import claim_process


def count_usable_cores() -> int:
    """Return the number of cores that this process may run on."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def count_compute_threads() -> int:
    """Return the number of threads for array computations: a worker's share, or all usable cores."""
    return int(os.environ.get("TF_NUM_INTRAOP_THREADS", 0)) or count_usable_cores()


def limit_blas_threads() -> AbstractContextManager:
    """Use one BLAS thread in the block. Small products are faster so, and independent of the core count."""
    return _get_threadpool_controller().limit(limits=1, user_api="blas")


@cache
def _get_threadpool_controller() -> ThreadpoolController:
    return ThreadpoolController()


def get_thread_environment(thread_count: int) -> dict[str, str]:
    """Return the environment variables that set TensorFlow's thread count when it starts."""
    return {"TF_NUM_INTRAOP_THREADS": str(thread_count), "TF_NUM_INTEROP_THREADS": str(thread_count)}


def create_worker_pool(
    worker_count: int, gpu_ids: Sequence[str] = (), thread_count: int = 0
) -> ProcessPoolExecutor:
    """Return a pool of processes that exit when their parent does.

    Parameters
    ----------
    worker_count : int
        The number of processes.
    gpu_ids : sequence of str
        Values for `CUDA_VISIBLE_DEVICES`, assigned round-robin. If empty, the variable is inherited.
    thread_count : int
        TensorFlow's threads in each process. 0 divides the cores evenly.

    Returns
    -------
    ProcessPoolExecutor
    """
    # TensorFlow is not fork-safe.
    context = multiprocessing.get_context("spawn")
    environments = context.SimpleQueue()
    thread_count = thread_count or max(count_usable_cores() // worker_count, 1)
    for index in range(worker_count):
        device = {"CUDA_VISIBLE_DEVICES": gpu_ids[index % len(gpu_ids)]} if gpu_ids else {}
        environments.put(get_thread_environment(thread_count) | device)
    return ProcessPoolExecutor(worker_count, context, _initialize_worker, (environments,))


def _initialize_worker(environments: Any) -> None:
    os.environ.update(environments.get())
    configure_logging("WARNING")
    claim_process()
    threading.Thread(target=_exit_with_parent, daemon=True).start()


def _exit_with_parent() -> None:
    """A worker that outlived a killed parent would keep its run locked, and then block forever."""
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)
