import dataclasses
import logging
import os
import socket

import pytest

from advskm_tf.data.builtin.public import PUBLIC_DATASETS
from advskm_tf.utils.files import get_partial_path


@pytest.fixture
def redirect_download(monkeypatch):
    """Return a function that redirects a data set's download URL to a local port."""

    def set_url(name, port, **changes):
        archive = PUBLIC_DATASETS[name].archive
        url = f"http://127.0.0.1:{port}/{archive.url.rpartition('/')[2]}"
        archive = dataclasses.replace(archive, url=url, **changes)
        monkeypatch.setitem(
            PUBLIC_DATASETS, name, dataclasses.replace(PUBLIC_DATASETS[name], archive=archive)
        )
        return url

    return set_url


@pytest.fixture(autouse=True)
def block_downloads(monkeypatch, tmp_path_factory, redirect_download):
    """Keep every test from reaching a real URL, or an archive in the user's home directory."""
    monkeypatch.setenv("HOME", str(tmp_path_factory.mktemp("home")))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with socket.socket() as unconnectable_socket:
        unconnectable_socket.bind(("127.0.0.1", 0))  # bound, but not listening
        for name in list(PUBLIC_DATASETS):
            redirect_download(name, unconnectable_socket.getsockname()[1])
        yield


@pytest.fixture
def package_log(caplog, monkeypatch):
    """Return `caplog` for the package's logger, even if an earlier test's command replaced its handlers."""
    logger = logging.getLogger("advskm_tf")
    monkeypatch.setattr(logger, "handlers", [])
    monkeypatch.setattr(logger, "propagate", True)
    caplog.set_level(logging.INFO, "advskm_tf")
    return caplog


@pytest.fixture
def create_partial_files():
    """Return a function that adds a dead process's temporary file and directory, and this process's file."""

    def create_files(directory):
        directory.mkdir(parents=True, exist_ok=True)
        # No process has this pid, which exceeds the kernel's maximum.
        abandoned_name = get_partial_path(directory).name.replace(f"-{os.getpid()}-", "-99999999-")
        (directory / f"{abandoned_name}.tfrecord").touch()
        (directory / abandoned_name / "new").mkdir(parents=True)
        active_path = get_partial_path(directory)
        active_path.touch()
        return active_path

    return create_files
