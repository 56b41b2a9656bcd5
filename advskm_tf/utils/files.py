"""Atomic file writes: a reader, or a restart after a kill, finds a file complete or absent."""

import os
import platform
import re
import shutil
import time
import uuid
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import psutil
import yaml

from advskm_tf.utils.errors import UserError

_HOST_HASH = f"{zlib.crc32(platform.node().encode()):08x}"
_PARTIAL_NAME = re.compile(r"\.partial-(?P<host_hash>[0-9a-f]{8})-(?P<pid>[0-9]+)-")
# A process on another host cannot be queried, so its partial files count as abandoned at this age.
_REMOTE_WRITER_TIMEOUT_SECONDS = 24 * 3600


def get_partial_path(directory: Path, suffix: str = "") -> Path:
    """Return a unique temporary path in `directory`, whose name identifies this process."""
    return directory / f".partial-{_HOST_HASH}-{os.getpid()}-{uuid.uuid4().hex[:12]}{suffix}"


def remove_partial_files(directory: Path, *, is_locked: bool = False) -> None:
    """Delete the temporary files and directories that killed processes left in `directory`.

    Those of running processes are kept, unless `is_locked` says that no other process can write here.
    """
    for path in directory.glob(".partial-*"):
        # Another process may be removing the same path, or another user may own it.
        with suppress(FileNotFoundError, PermissionError):
            if is_locked or not _is_in_use(path):
                shutil.rmtree(path) if path.is_dir() else path.unlink()


def _is_in_use(path: Path) -> bool:
    if not (match := _PARTIAL_NAME.match(path.name)):
        return False
    if match["host_hash"] == _HOST_HASH:
        return psutil.pid_exists(int(match["pid"]))
    return time.time() - path.stat().st_mtime < _REMOTE_WRITER_TIMEOUT_SECONDS


def sync_file(path: Path) -> None:
    """Flush a file's content to the disk."""
    with path.open("rb+") as file:
        os.fsync(file.fileno())


@contextmanager
def atomic_write(path: Path) -> Iterator[Path]:
    """Yield a temporary path, which replaces `path` only if the block succeeds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial_path = get_partial_path(path.parent, path.suffix)
    try:
        yield partial_path
        sync_file(partial_path)
        partial_path.replace(path)
    except OSError as error:
        if error.errno and error.filename in (None, str(partial_path)):
            error.filename = str(path)
        raise
    finally:
        partial_path.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    """Write `text` atomically, as UTF-8."""
    with atomic_write(path) as partial_path:
        partial_path.write_text(text, encoding="utf-8")


def write_bytes(path: Path, content: bytes) -> None:
    """Write `content` atomically."""
    with atomic_write(path) as partial_path:
        partial_path.write_bytes(content)


def write_yaml(path: Path, content: Any, sort_keys: bool = True) -> None:
    """Write `content` atomically, as YAML."""
    write_text(path, yaml.safe_dump(content, allow_unicode=True, sort_keys=sort_keys))


def read_yaml(path: Path) -> Any:
    """Parse a YAML file with the safe loader, which never runs code."""
    try:
        return yaml.load(path.read_bytes(), Loader=yaml.CSafeLoader)
    except yaml.YAMLError as error:
        raise UserError(f"{path} is damaged: {' '.join(str(error).split())}") from error


def require_plain_name(kind: str, name: str) -> None:
    """Reject a name that, as part of a file name, could point outside its directory."""
    if name in ("", ".", "..") or re.search(r"[/\\\x00-\x1f]", name):
        raise UserError(f"{kind} {name!r} cannot be part of a file name")
