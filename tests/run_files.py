"""Functions that read a run's files, with TensorFlow's and TensorBoard's own readers."""

from collections import defaultdict

from tensorboard.backend.event_processing.event_file_loader import LegacyEventFileLoader

from advskm_tf.backend import tf


def read_checkpoint(directory):
    reader = tf.train.load_checkpoint(tf.train.latest_checkpoint(str(directory)))
    return {name: reader.get_tensor(name).tobytes() for name in reader.get_variable_to_shape_map()}


def list_checkpoint_numbers(directory):
    return sorted(int(file.stem.removeprefix("ckpt-")) for file in directory.glob("ckpt-*.index"))


def read_events(logdir):
    """Return each tag's (step, value) pairs, including any of repeated steps."""
    values_by_tag = defaultdict(list)
    for file in sorted(logdir.glob("events.out.tfevents.*")):
        for event in LegacyEventFileLoader(str(file)).Load():
            for value in event.summary.value:
                values_by_tag[value.tag].append((event.step, tf.make_ndarray(value.tensor).tolist()))
    return values_by_tag


def read_logged_steps(logdir, tag):
    return [step for step, _ in read_events(logdir)[tag]]


def read_directory_content(directory):
    return {file: file.read_bytes() for file in directory.rglob("*") if file.is_file()}
