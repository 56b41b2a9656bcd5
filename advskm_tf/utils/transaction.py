"""Atomic replacement of several files, such as a model and its class names.

A rename replaces only one path. So each destination first becomes a symbolic link that resolves through
one shared link, `current`, to its old content. Renaming `current` switches all destinations to the new
content at once, and the links are then replaced by the new files.
"""

import errno
import json
import os
import shutil
import zlib
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path

from advskm_tf.utils.files import get_partial_path, remove_partial_files, sync_file, write_text

# The errors with which file systems, and Windows without the privilege, refuse to create a link.
_LINKS_UNSUPPORTED = {
    errno.EACCES,
    errno.EINVAL,
    errno.EIO,
    errno.ENOSYS,
    errno.ENOTSUP,
    errno.EOPNOTSUPP,
    errno.EPERM,
    errno.EXDEV,
}


class FileTransaction:
    """Replaces a set of files below one directory, so that a kill leaves all old or all new.

    Constructing it completes an interrupted transaction on the same `index_path`.

    Parameters
    ----------
    index_path : Path
        The file that describes the others, which are in or below its directory. On a file system without
        links it is deleted first and written last, so that it is never beside files that it does not
        describe.
    """

    def __init__(self, index_path: Path) -> None:
        self._index_path, self._directory = index_path, index_path.parent
        self._journal = self._directory / f".transaction-{zlib.crc32(os.fsencode(index_path.name)):08x}"
        if self._journal.exists():
            self._publish()
        remove_partial_files(self._directory)

    @contextmanager
    def stage_files(self, obsolete_names: Collection[str] = ()) -> Iterator[Path]:
        """Yield an empty directory, whose files replace their namesakes if the block succeeds.

        The files in `obsolete_names`, relative to the directory, are deleted in the same transaction.
        """
        partial_path = get_partial_path(self._directory)
        staging = partial_path / "new"
        staging.mkdir(parents=True)
        try:
            yield staging
            files = [path for path in staging.rglob("*") if path.is_file()]
            for file in files:
                sync_file(file)
            new_names = sorted(str(file.relative_to(staging)) for file in files)
            for name in new_names:
                if (self._directory / name).is_dir():
                    raise IsADirectoryError(f"{self._directory / name} is a directory")
            names = {"new": new_names, "obsolete": sorted({*obsolete_names} - {*new_names})}
            write_text(partial_path / "names.json", json.dumps(names))
            partial_path.rename(self._journal)
        finally:
            shutil.rmtree(partial_path, ignore_errors=True)
        self._publish()

    def _publish(self) -> None:
        """Move the journal's files into place. This can be interrupted and repeated at any point."""
        names = json.loads((self._journal / "names.json").read_bytes())
        pending_names = [name for name in names["new"] if (self._journal / "new" / name).exists()]
        for name in pending_names:
            (self._directory / name).parent.mkdir(parents=True, exist_ok=True)
        if self._index_path.name in pending_names:
            try:
                self._switch_links([*pending_names, *names["obsolete"]])
            except OSError as error:
                if error.errno not in _LINKS_UNSUPPORTED:
                    raise
                self._index_path.unlink(missing_ok=True)
        for name in names["obsolete"]:
            (self._directory / name).unlink(missing_ok=True)
        for name in sorted(pending_names, key=lambda name: name == self._index_path.name):
            (self._journal / "new" / name).replace(self._directory / name)
        shutil.rmtree(self._journal.rename(get_partial_path(self._directory)), ignore_errors=True)

    def _switch_links(self, names: list[str]) -> None:
        current = self._journal / "current"
        if not current.is_symlink():
            current.symlink_to("old", target_is_directory=True)
        if current.readlink() == Path("new"):
            return
        for name in names:
            destination, old_file = self._directory / name, self._journal / "old" / name
            if destination.exists() and not old_file.exists():
                old_file.parent.mkdir(parents=True, exist_ok=True)
                old_file.hardlink_to(destination.resolve())
            link_target = self._journal.resolve() / "current" / name
            self._replace_with_link(destination, os.path.relpath(link_target, destination.parent.resolve()))
        self._replace_with_link(current, "new", is_directory=True)

    def _replace_with_link(self, path: Path, link_target: str, is_directory: bool = False) -> None:
        link = self._journal / "link"
        link.unlink(missing_ok=True)
        link.symlink_to(link_target, is_directory)
        link.replace(path)
