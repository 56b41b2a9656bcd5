"""The local executor: worker processes that start TensorFlow once and train several runs each."""

import gc
import multiprocessing
import signal
import threading
from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from concurrent.futures.process import BrokenProcessPool
from functools import partial

import psutil
from tqdm import tqdm

from advskm_tf.config import Config
from advskm_tf.sweep.job import JobResult, record_failure, run_job
from advskm_tf.utils.gpus import NO_GPU
from advskm_tf.utils.signals import STOP_SIGNALS, StopRequested, defer_signals
from advskm_tf.utils.workers import create_worker_pool

# TensorFlow leaks some memory for every model that it has run. A worker is restarted when its resident
# memory has grown by this factor since its first run.
_MAX_RSS_GROWTH = 1.5


def run_local_jobs(
    configs: Sequence[Config], worker_count: int, thread_count: int, gpu_ids: Sequence[str]
) -> Iterator[JobResult]:
    """Train and score runs in worker processes. A stop signal raises `StopRequested`.

    Parameters
    ----------
    configs : sequence of Config
    worker_count : int
        The maximum number of concurrent runs.
    thread_count : int
        TensorFlow's threads in each worker.
    gpu_ids : sequence of str
        The GPUs, assigned to the workers round-robin. If empty, the workers use the CPU.

    Yields
    ------
    JobResult
        In order of completion.
    """
    pending_configs = deque(configs)
    idle_workers = [
        _Worker(thread_count, gpu_ids[index % len(gpu_ids)] if gpu_ids else NO_GPU)
        for index in range(min(worker_count, len(configs)))
    ]
    running_jobs: dict[Future, tuple[_Worker, Config]] = {}
    with defer_signals(STOP_SIGNALS) as received_signals:
        try:
            while (pending_configs or running_jobs) and not received_signals:
                while pending_configs and idle_workers:
                    worker, config = idle_workers.pop(), pending_configs.popleft()
                    running_jobs[worker.submit_job(config)] = worker, config
                completed, _ = wait(running_jobs, timeout=0.2, return_when=FIRST_COMPLETED)
                for future in () if received_signals else completed:
                    worker, config = running_jobs.pop(future)
                    idle_workers.append(worker)
                    yield config, worker.finish_job(future, config)
        finally:
            # On SIGTERM a training worker saves a checkpoint first. The others have no unsaved state.
            for process in multiprocessing.active_children() if running_jobs else ():
                process.terminate()
            for worker in idle_workers + [worker for worker, _ in running_jobs.values()]:
                worker.pool.shutdown()
    if received_signals:
        raise StopRequested(received_signals[0])


class _Worker:
    """A pool of one process, so that a crash fails only that process's run."""

    def __init__(self, thread_count: int, gpu_id: str) -> None:
        self._create_pool = partial(create_worker_pool, 1, [gpu_id], thread_count)
        self.pool = self._create_pool()
        self._initial_rss = 0

    def submit_job(self, config: Config) -> Future:
        """Start the run in this worker's process."""
        return self.pool.submit(_run_worker_job, config)

    def finish_job(self, future: Future, config: Config) -> str | None:
        """Return the job's error message or None, and restart a process that has died or grown too much."""
        try:
            error_message, rss = future.result()
        except (BrokenProcessPool, StopRequested):
            self._restart_process()
            return record_failure(config, "its process was killed, possibly because memory ran out")
        self._initial_rss = self._initial_rss or rss
        if rss > _MAX_RSS_GROWTH * self._initial_rss:
            self._restart_process()
        return error_message

    def _restart_process(self) -> None:
        self.pool.shutdown()
        self.pool, self._initial_rss = self._create_pool(), 0


def _run_worker_job(config: Config) -> tuple[str | None, int]:
    # Ctrl-C signals the whole process group. Only the parent handles it.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    # tqdm's default lock is a semaphore, which a terminated process would leak.
    tqdm.set_lock(threading.RLock())
    error_message = run_job(config, [signal.SIGTERM])
    gc.collect()
    return error_message, psutil.Process().memory_info().rss
