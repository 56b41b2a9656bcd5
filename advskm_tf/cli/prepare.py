"""Build the missing records of the public data sets from their archives, and check those that exist.

advskm prepare [--dataset=ucihar,uwave] [--datadir=datasets]
"""

import logging
import os
from collections.abc import Sequence
from multiprocessing.pool import ThreadPool
from pathlib import Path

from absl import flags

from advskm_tf.data import catalog
from advskm_tf.data.builtin import normalization
from advskm_tf.data.builtin.public import PUBLIC_DATASETS
from advskm_tf.data.types import DatasetInfo
from advskm_tf.utils.errors import UserError

logger = logging.getLogger(__name__)


def define_flags(flag_values: flags.FlagValues) -> None:
    """Define the flags of `advskm prepare`."""
    flags.DEFINE_list(
        "dataset", list(PUBLIC_DATASETS), "Which data sets to prepare.", flag_values=flag_values
    )
    flags.DEFINE_string("datadir", "datasets", "Holds archives, and records in tfrecords/.", flag_values)
    flags.DEFINE_enum(
        "normalize",
        normalization.DEFAULT,
        normalization.NORMALIZATIONS,
        "How each domain's channels are scaled. ucihar is never scaled.",
        flag_values,
    )
    flags.DEFINE_boolean("parallel", True, "Prepare several data sets concurrently.", flag_values)
    flags.DEFINE_integer("jobs", 0, "Number of threads; 0 is one per core.", 0, flag_values=flag_values)
    flags.DEFINE_boolean("debug", False, "Log every record that is written.", flag_values)


def run_command(flag_values: flags.FlagValues, arguments: Sequence[str]) -> None:
    """Prepare the data sets in a thread pool. A failure in one does not stop the others."""
    if arguments:
        raise UserError(f"unexpected argument {arguments[0]!r}; name data sets with --dataset")
    names, datadir = list(dict.fromkeys(flag_values.dataset)), Path(flag_values.datadir)
    if not names:
        raise UserError(f"--dataset is empty; choose from {', '.join(PUBLIC_DATASETS)}")
    infos = [catalog.get_dataset_info(name, datadir) for name in names]
    if flag_values.debug:
        logging.getLogger("advskm_tf").setLevel(logging.DEBUG)

    def try_prepare_dataset(info: DatasetInfo) -> str | None:
        """Return the error message, or None on success."""
        try:
            catalog.prepare_dataset(info, datadir, flag_values.normalize)
        except (UserError, OSError) as error:
            return f"{info.name}: {error}"
        return None

    thread_count = (flag_values.jobs or os.cpu_count() or 1) if flag_values.parallel else 1
    with ThreadPool(min(thread_count, len(names))) as pool:
        error_messages = pool.map(try_prepare_dataset, infos, chunksize=1)
    failed_names = [name for name, message in zip(names, error_messages, strict=True) if message]
    if len(names) == 1 and failed_names:
        raise UserError(error_messages[0])
    for message in filter(None, error_messages):
        logger.error("%s", message)
    if failed_names:
        raise UserError(f"could not prepare {', '.join(failed_names)}")
