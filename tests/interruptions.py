"""Simulates a kill before each file operation, by copying the directory as it is at that moment."""

import os
import shutil

import pytest

FILE_OPERATIONS = ("replace", "rename", "link", "symlink", "unlink", "mkdir", "rmdir", "fsync")


def copy_interrupted_states(directory, output_directory, action):
    """Run `action`, and return a copy of `directory` from before each file operation, and a final one.

    Temporary files in the copies are renamed to those of a process that does not exist.
    """
    copies, is_copying = [], False

    def copy_directory():
        nonlocal is_copying
        is_copying = True
        copies.append(shutil.copytree(directory, output_directory / str(len(copies)), symlinks=True))
        for path in sorted(copies[-1].rglob(".partial-*"), reverse=True):
            path.rename(path.with_name(path.name.replace(f"-{os.getpid()}-", "-99999999-")))
        is_copying = False

    def wrap_operation(operation):
        def copy_and_run(*arguments, **options):
            if not is_copying:
                copy_directory()
            return operation(*arguments, **options)

        return copy_and_run

    with pytest.MonkeyPatch.context() as patch:
        for name in FILE_OPERATIONS:
            patch.setattr(os, name, wrap_operation(getattr(os, name)))
        action()
    copy_directory()
    return copies
