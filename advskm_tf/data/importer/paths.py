"""The list of input files, and the label, domain, session and sensor that their paths hold."""

import os
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from advskm_tf.data.importer.containers import CONTAINER_SUFFIXES
from advskm_tf.data.importer.diagnostics import Diagnostics
from advskm_tf.data.importer.limits import require_within_limit
from advskm_tf.data.importer.name_normalization import get_natural_sort_key, get_value_key
from advskm_tf.data.importer.options import ImportOptions
from advskm_tf.data.importer.torch_files import SPLIT_FILE_NAME, TORCH_SUFFIX
from advskm_tf.utils.errors import UserError

_DATA_SUFFIXES = {".csv", ".tsv", ".txt", ".log", ".dat", ".lvm", ".parquet", ".pq", *CONTAINER_SUFFIXES}
# In a directory, other .pt files than AdaTime's are usually models.
_DATA_SUFFIXES.remove(TORCH_SUFFIX)
_FIELDS = ("label", "domain", "session", "sensor")
_WILDCARDS = {"**/": "(?:[^/]+/)*", "*": "[^/]*", "?": "[^/]"}
_SENSOR_NAME = re.compile(
    r"(?<![a-z])((linear|total)[ _]?)?(acc(el(erometer|eration)?)?|gyr(o(scope)?)?|mag(n|netometer)?|gravity"
    r"|orientation|barometer)(uncalibrated)?(?![a-z])(?=[^/]*$)",
    re.IGNORECASE,
)


@dataclass
class InputFile:
    """A file, and what its path says."""

    path: Path
    # By name in braces. The default domain, and a sensor that is detected in the file name, are added.
    fields: dict[str, str] = field(default_factory=dict)
    # Files with one key hold different sensors of one recording.
    recording_key: str = ""


def list_input_files(
    paths: Sequence[Path], options: ImportOptions, diagnostics: Diagnostics
) -> list[InputFile]:
    """Expand directories, and apply `options.path_pattern`."""
    patterns = list(map(_compile_pattern, options.path_pattern))
    matches: list[tuple[InputFile, str, re.Match[str] | None]] = []
    byte_count = 0
    for path in paths:
        is_directory = path.is_dir()
        for file in _list_directory(path) if is_directory else [path]:
            text = Path(os.path.normpath(file.absolute())).as_posix()
            match = next(filter(None, (pattern.search(text) for pattern in patterns)), None)
            is_required = options.is_explicit("path_pattern")
            is_data = file.suffix.lower() in _DATA_SUFFIXES or SPLIT_FILE_NAME.fullmatch(file.name)
            if is_directory and not match and (is_required or not is_data):
                reason = "do not match --path_pattern" if is_required else "have an unknown suffix"
                diagnostics.drop_counts[f"files that {reason}"] += 1
                continue
            if is_directory and not file.stat().st_size:
                diagnostics.drop_counts["empty files"] += 1
                continue
            if is_required and not match:
                raise UserError(f"{file} does not match --path_pattern={options.path_pattern[0]}")
            require_within_limit("bytes of input", byte_count := byte_count + file.stat().st_size, file)
            matches.append((InputFile(file, match.groupdict() if match else {}), text, match))
    if not matches:
        raise UserError("; ".join(["there is no file to read", *diagnostics.format_drops()]))
    if len({file.path.resolve() for file, _, _ in matches}) < len(matches):
        raise UserError("the same file is given twice")
    _assign_recordings(matches)
    for file_match in matches:
        _set_default_domain(*file_match)
    _assign_splits([file for file, _, _ in matches])
    return [file for file, _, _ in matches]


def get_default_domains(files: Sequence[InputFile], options: ImportOptions) -> list[str]:
    """Return the domain of each file that has no domain column. A file name must identify one recording."""
    recordings: dict[str, str] = {}
    for file in files:
        key = get_value_key(file.fields.get("stem", ""))
        if (
            key
            and recordings.setdefault(key, file.recording_key) != file.recording_key
            and not options.trained_on
        ):
            raise UserError(
                f"{file.path} needs a unique file name, since that is used as its domain name; "
                "or name the domain with --path_pattern, as in '{domain}/*.csv'"
            )
    return [file.fields.get("domain", file.fields["default_domain"]) for file in files]


def _list_directory(directory: Path) -> list[Path]:
    files = (
        Path(root, name)
        for root, _, names in os.walk(directory, followlinks=True)
        if not any(part.startswith(".") for part in Path(root).relative_to(directory).parts)
        for name in names
        if not name.startswith((".", "~$"))
    )
    return sorted(files, key=lambda file: (get_natural_sort_key(str(file)), str(file)))


def _compile_pattern(pattern: str) -> re.Pattern[str]:
    """Return a regular expression that matches the last components of a path."""
    expression = ""
    for token in re.findall(r"\{\w*\}|\*\*/|.", pattern.replace("\\", "/").removeprefix("./").lstrip("/")):
        if (name := token[1:-1]) in _FIELDS:
            expression += f"(?P={name})" if f"<{name}>" in expression else f"(?P<{name}>[^/]+?)"
        else:
            expression += (
                "[^/]+?" if re.fullmatch(r"\{\w*\}", token) else _WILDCARDS.get(token, re.escape(token))
            )
    return re.compile(f"(?<=/){expression}$", re.IGNORECASE)


def _assign_recordings(matches: list[tuple[InputFile, str, re.Match[str] | None]]) -> None:
    """Give one key to files whose paths differ only in the sensor, or that name one session."""
    candidates, sensors_by_key = [], defaultdict(set)
    for file, text, match in matches:
        file.recording_key = text
        if match and "sensor" in file.fields:
            start, end = match.span("sensor")
        elif (found := _SENSOR_NAME.search(text)) and not any(
            found[0] in name for name in file.fields.values()
        ):
            start, end = found.span()
        else:
            continue
        key = re.sub(r"[\d.]+Hz", "", text[:start] + text[end:])
        if {"session", "sensor"} <= file.fields.keys():
            key = str([file.fields.get(name) for name in ("label", "domain", "session")])
        sensors_by_key[key].add(text[start:end].casefold())
        candidates.append((file, text[start:end], key))
    has_several_sensors = any(len(sensors) > 1 for sensors in sensors_by_key.values())
    for file, sensor, key in candidates:
        if has_several_sensors or "sensor" in file.fields:
            file.fields["sensor"], file.recording_key = sensor, key


def _assign_splits(files: Sequence[InputFile]) -> None:
    """Read the split and the domain from names such as AdaTime's `train_3.pt`."""
    paths: dict[tuple[str, str], Path] = {}
    for file in files:
        if match := SPLIT_FILE_NAME.fullmatch(file.path.name):
            split = {"val": "valid"}.get(match["split"].lower(), match["split"].lower())
            key = file.fields.setdefault("domain", match["domain"]), file.fields.setdefault("split", split)
            if paths.setdefault(key, file.path) != file.path:
                raise UserError(
                    f"{paths[key]} and {file.path} are both the {split} split of domain {key[0]}; "
                    "import one data set's directory at a time"
                )


def _set_default_domain(file: InputFile, text: str, match: re.Match[str] | None) -> None:
    """Use the file's name without its sensor or, if it has no such name, the directory above the fields."""
    name = file.recording_key.rpartition("/")[2].rpartition(".")[0].strip("_-. ")
    stem = name if "sensor" in file.fields else file.path.stem
    if stem and not (match and match.groupdict()):
        file.fields["default_domain"] = file.fields["stem"] = stem
    else:
        file.fields["default_domain"] = (
            Path(text[: match.start()]) if match else Path(text).parent
        ).name or "data"
