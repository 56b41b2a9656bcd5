"""The flags with which a command selects a trained run, its recordings and its output files."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

from absl import flags

from advskm_tf.cli.config_flags import define_setting_flags
from advskm_tf.cli.import_data import get_import_options
from advskm_tf.evaluation.selection import LAST, SELECTIONS
from advskm_tf.runs.directory import RunDirectory
from advskm_tf.utils.errors import UserError

if TYPE_CHECKING:
    from advskm_tf.inference.adapt import RecordingRequest


def define_run_flags(flag_values: flags.FlagValues) -> None:
    """Define --run, --selection, --modeldir and --logdir."""
    flag_options: dict[str, Any] = {"flag_values": flag_values}
    flags.DEFINE_string("run", None, "A run's log directory, or its name inside logdir", **flag_options)
    flags.DEFINE_enum("selection", LAST, SELECTIONS, "best_target uses the target's labels", **flag_options)
    flags.DEFINE_string("modeldir", None, "Holds the run's checkpoints, if they were moved", **flag_options)
    define_setting_flags(flag_values, ["logdir"])


def find_run_directory(flag_values: flags.FlagValues) -> RunDirectory:
    """Return the run that the flags select."""
    logdir, name = Path(flag_values.logdir), flag_values.run
    paths = [path for path in (Path(name), logdir / name) if (path / "config.yaml").exists()] if name else []
    if not paths:
        runs = ", ".join(sorted(file.parent.name for file in logdir.glob("*/run.yaml"))[:20]) or "no runs"
        raise UserError(
            f"{f'there is no run {name!r}' if name else '--run is needed'}; {logdir} holds {runs}"
        )
    if flag_values.modeldir:
        return RunDirectory(paths[0], Path(flag_values.modeldir, paths[0].resolve().name))
    return RunDirectory.from_logdir(paths[0])


def get_recording_paths(arguments: list[str]) -> list[Path]:
    """Return the files and directories that a command was given, of which there must be one."""
    if not arguments:
        raise UserError("name at least one file")
    return list(map(Path, arguments))


def create_recording_request(
    flag_values: flags.FlagValues, directory: RunDirectory, paths: list[Path]
) -> "RecordingRequest":
    """Return the request of `adapt` or `suggest`, whose --labels is not an option of the import."""
    from advskm_tf.inference.adapt import RecordingRequest

    overrides = get_import_options(flag_values)
    labels = overrides.pop("labels", None)
    return RecordingRequest(
        directory, paths, flag_values.selection, overrides, Path(labels) if labels else None
    )


def get_output_path(flag_values: flags.FlagValues, name: str, recordings: list[Path]) -> Path | None:
    """Return the file that the flag `name` gives, if any, unless writing it would replace a recording."""
    path = Path(value).resolve() if (value := flag_values[name].value) else None
    if (
        path
        and path.exists()
        and (not path.is_file() or any(path.samefile(r) or r.resolve() in path.parents for r in recordings))
    ):
        raise UserError(f"--{name} must be a file other than the recordings, unlike {value}")
    return path
