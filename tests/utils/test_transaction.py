"""File transactions and temporary files, under a kill at every file operation."""

import errno
import os
from pathlib import Path
from unittest.mock import Mock

import pytest

from advskm_tf.utils.files import atomic_write, get_partial_path, remove_partial_files
from advskm_tf.utils.transaction import FileTransaction
from tests.interruptions import copy_interrupted_states

OLD = {"index.json": "old", "model/graph": "old", "model/variables/data": "old", "obsolete": "old"}
NEW = {"index.json": "new", "model/graph": "new", "model/variables/data": "new", "model/added": "new"}
UNRELATED = {"model/notes": "kept"}


def write_files(directory, files):
    for name, text in files.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_text(text)


def read_files(directory):
    return {
        name: (directory / name).read_text() for name in OLD | NEW | UNRELATED if (directory / name).exists()
    }


def replace_files(directory):
    with FileTransaction(directory / "index.json").stage_files(OLD) as staging:
        write_files(staging, NEW)


@pytest.mark.parametrize(("old", "supports_links"), [(OLD, True), ({}, True), (OLD, False)])
def test_a_kill_leaves_the_old_or_the_new_files(tmp_path, monkeypatch, old, supports_links):
    if not supports_links:
        monkeypatch.setattr(os, "symlink", Mock(side_effect=OSError(errno.EPERM, "Operation not permitted")))
    write_files(original := tmp_path / "original", old | UNRELATED)
    states = []
    for directory in copy_interrupted_states(original, tmp_path, lambda: replace_files(original)):
        states.append(read_files(directory))
        if supports_links or "index.json" in states[-1]:
            assert states[-1] in (old | UNRELATED, NEW | UNRELATED)
        replace_files(directory)
        assert read_files(directory) == NEW | UNRELATED
        assert [path for path in directory.rglob("*") if path.is_symlink() or path.name[0] == "."] == []
    assert (states[0], states[-2]) == (old | UNRELATED, NEW | UNRELATED)


def test_an_error_while_staging_changes_nothing(tmp_path):
    write_files(tmp_path, OLD)
    with (
        pytest.raises(ZeroDivisionError),
        FileTransaction(tmp_path / "index.json").stage_files(OLD) as staging,
    ):
        write_files(staging, NEW)
        raise ZeroDivisionError
    assert read_files(tmp_path) == OLD
    assert not list(tmp_path.glob(".*"))


def test_only_abandoned_partial_files_are_removed(tmp_path):
    dead_writer = Path(str(get_partial_path(tmp_path)).replace(f"-{os.getpid()}-", "-99999999-"))
    other_host, other_host_old = (tmp_path / f".partial-00000000-1-{name}" for name in "ab")
    for path in (dead_writer, other_host, other_host_old, tmp_path / ".partial-0123abcd.tfrecord"):
        path.touch()
    os.utime(other_host_old, (0, 0))
    with atomic_write(tmp_path / "result") as partial_path:
        partial_path.touch()
        remove_partial_files(tmp_path)
    assert set(tmp_path.iterdir()) == {other_host, tmp_path / "result"}
    remove_partial_files(tmp_path, is_locked=True)
    assert set(tmp_path.iterdir()) == {tmp_path / "result"}
