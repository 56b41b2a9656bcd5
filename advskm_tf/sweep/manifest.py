"""`sweep.yaml`, which lists every run requested in a directory, so that a report can list missing ones."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from filelock import FileLock

from advskm_tf.config import Config
from advskm_tf.runs.directory import RunDirectory
from advskm_tf.sweep.grid import get_logdir_name
from advskm_tf.sweep.variants import Variant
from advskm_tf.utils.files import read_yaml
from advskm_tf.utils.stored_format import report_damage, require_supported_version, write_versioned_yaml

MANIFEST_FILE_NAME = "sweep.yaml"

# By the run's name: its `settings`, its number of `threads`, and its Slurm `job` if it has had one.
Manifest = dict[str, dict[str, Any]]


def read_manifest(outdir: Path) -> Manifest:
    """Return the manifest in `outdir`, which is empty if there is no file."""
    path = outdir / MANIFEST_FILE_NAME
    if not path.exists():
        return {}
    content = read_yaml(path)
    with report_damage(path, "delete it, and start the sweep again"):
        require_supported_version(content["format_version"], path)
        return {
            entry["name"]: entry | {"settings": dict(entry["settings"]), "threads": int(entry["threads"])}
            for entry in content["runs"]
        }


@contextmanager
def edit_manifest(outdir: Path) -> Iterator[Manifest]:
    """Lock and yield the manifest in `outdir`, and write it back if the block succeeds."""
    outdir.mkdir(parents=True, exist_ok=True)
    with FileLock(outdir / ".sweep.lock"):
        manifest = read_manifest(outdir)
        yield manifest
        write_versioned_yaml(outdir / MANIFEST_FILE_NAME, {"runs": list(manifest.values())})


def register_runs(
    outdir: Path, configs: Sequence[Config], thread_count: int, override: bool
) -> dict[Config, int]:
    """Add runs to the manifest in `outdir`.

    The thread count determines the order of floating-point sums, and so the result. A run therefore
    keeps the count with which it was first registered.

    Parameters
    ----------
    outdir : Path
    configs : sequence of Config
    thread_count : int
        The thread count of new runs.
    override : bool
        Whether `thread_count` also applies to registered runs that have not started.

    Returns
    -------
    dict of Config to int
        Each run's thread count.
    """
    with edit_manifest(outdir) as manifest:
        for config in configs:
            name = get_logdir_name(config)
            entry = manifest.setdefault(name, {"name": name, "threads": thread_count})
            entry["settings"] = _get_identifying_settings(config)
            if override and not RunDirectory.from_config(config).is_started:
                entry["threads"] = thread_count
    return {config: manifest[get_logdir_name(config)]["threads"] for config in configs}


def _get_identifying_settings(config: Config) -> dict[str, Any]:
    names = ("dataset", "sources", "target", "method", "preset", "seed")
    changes = Variant.from_settings(config.to_dict()).changes
    return {name: getattr(config, name) for name in names} | dict(changes)
