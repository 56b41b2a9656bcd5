"""Lookup and download of a data set's original archive, and reading of its members."""

import gzip
import logging
import shutil
import tarfile
import tempfile
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO, cast
from urllib.parse import unquote, unquote_plus

from advskm_tf.utils.errors import UserError

logger = logging.getLogger(__name__)

# The connect timeout and the read timeout.
TIMEOUT_SECONDS = (4, 15)


class ArchiveError(Exception):
    """An archive lacks the contents that its reader requires. `Archive.open_contents` adds the path."""


@dataclass(frozen=True)
class Archive:
    """The URL, checksum and size limit of a public data set's archive."""

    url: str
    sha256: str | None
    # The limit on a member's uncompressed size; set it well above the real sizes.
    max_member_mib: int
    # The name of the zip in which UCI's web page wraps the archive.
    outer_zip_name: str | None = None

    @property
    def name(self) -> str:
        """The file name in the URL, percent-decoded."""
        return unquote(self.url.rpartition("/")[2])

    @contextmanager
    def open_contents(self, datadir: Path) -> Iterator["ArchiveContents"]:
        """Open the archive, downloading it if necessary. Format errors in the block become `UserError`."""
        path = self.find_file(datadir) or self.download_file(datadir)
        logger.info("Reading %s", path)
        try:
            with ExitStack() as stack:
                yield self._open_file(path, stack)
        except (
            ArchiveError,
            zipfile.BadZipFile,
            tarfile.TarError,
            gzip.BadGzipFile,
            zlib.error,
            EOFError,
        ) as error:
            raise UserError(
                f"{path} is damaged or the wrong archive ({error}); replace it with {self.url}"
            ) from error

    def find_file(self, datadir: Path) -> Path | None:
        """Return the archive's path in `datadir` or else in CoDATS's cache, or None if it is in neither."""
        names = [self.name, self.url.rpartition("/")[2]]
        if self.outer_zip_name:
            names += [self.outer_zip_name, unquote_plus(self.outer_zip_name)]
        codats_cache = Path.home() / ".keras" / "datasets"
        candidates = (directory / name for directory in (datadir, codats_cache) for name in names)
        return next(filter(Path.is_file, candidates), None)

    def download_file(self, datadir: Path) -> Path:
        """Download the archive into `datadir`, verify `sha256` if there is one, and return the path."""
        import pooch
        import requests

        downloader = pooch.HTTPDownloader(progressbar=True, timeout=TIMEOUT_SECONDS)
        try:
            return Path(pooch.retrieve(self.url, self.sha256, self.name, datadir, downloader=downloader))
        except requests.HTTPError as error:
            cause = str(error).partition(" for url")[0]
        except requests.exceptions.SSLError:
            cause = "the TLS connection failed"
        except requests.RequestException:
            cause = "the connection failed or was interrupted"
        except ValueError:
            cause = "the downloaded file has the wrong checksum"
        raise UserError(
            f"cannot download {self.url} ({cause}); download it manually and save it as {datadir / self.name}"
        )

    def _open_file(self, path: Path, stack: ExitStack) -> "ArchiveContents":
        if self.name.endswith(".tar.gz"):
            return ArchiveContents(stack.enter_context(tarfile.open(path, "r:gz")), self.max_member_mib)
        contents = ArchiveContents(stack.enter_context(zipfile.ZipFile(path)), self.max_member_mib)
        if self.name not in contents.member_sizes:
            return contents
        # A zip needs random access, which is very slow on a compressed stream.
        inner_file = stack.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
        shutil.copyfileobj(contents.open_member(self.name), inner_file)
        return ArchiveContents(stack.enter_context(zipfile.ZipFile(inner_file)), self.max_member_mib)


class ArchiveContents:
    """The members of an open archive. They are read as streams, and never extracted to their own paths."""

    def __init__(self, archive: zipfile.ZipFile | tarfile.TarFile, max_member_mib: int) -> None:
        self._archive = archive
        self._max_member_mib = max_member_mib
        # Uncompressed sizes in bytes, by name, in stored order.
        self.member_sizes: dict[str, int] = {}
        if isinstance(archive, zipfile.ZipFile):
            self.member_sizes = {member.filename: member.file_size for member in archive.infolist()}
            return
        for member in archive:
            self.require_size_within_limit(member.name, member.size)  # listing a tar decompresses all of it
            if member.isfile():
                self.member_sizes[member.name] = member.size
        archive.fileobj.read(2**20)  # gzip's checksum comes after the tar's padding

    def open_member(self, name: str) -> IO[bytes]:
        """Open the member `name`. Raise `ArchiveError` if it is missing, too large or unreadable."""
        if name not in self.member_sizes:
            raise ArchiveError(f"it lacks {name}")
        self.require_size_within_limit(name, self.member_sizes[name])
        if isinstance(self._archive, tarfile.TarFile):
            return cast(IO[bytes], self._archive.extractfile(name))
        try:
            return self._archive.open(name)
        except RuntimeError as error:  # encrypted, or an unsupported compression method
            raise ArchiveError(error) from error

    def require_size_within_limit(self, name: str, size: int) -> None:
        """Raise `ArchiveError` if `size`, in bytes, exceeds the limit for a member."""
        if size > self._max_member_mib << 20:
            raise ArchiveError(f"{name} exceeds the limit of {self._max_member_mib} MiB")
