"""Lookup, download and validation of the public archives."""

import hashlib
import http.server
import threading
from functools import partial
from pathlib import Path

import pytest

from advskm_tf.data import catalog
from advskm_tf.data.builtin.public import PUBLIC_DATASETS
from advskm_tf.utils.errors import UserError
from tests.data import small_archives

ARCHIVE_NAME = "UCI HAR Dataset.zip"
ARCHIVE = small_archives.build_zip(small_archives.generate_ucihar()[0])
SHA256 = hashlib.sha256(ARCHIVE).hexdigest()


def count_windows(datadir, name="ucihar"):
    return sum(map(len, catalog.load_domain(catalog.BUILT_IN_DATASETS[name], "1", datadir).values()))


@pytest.fixture
def serve_archive(redirect_download):
    """Return a function that serves the archive from a local HTTP server, instead of from UCI."""

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(response["status"])
            self.send_header("Content-Length", len(ARCHIVE))
            self.end_headers()
            self.wfile.write(response["body"])

        def log_message(self, *_):
            pass

    def set_response(status=200, body=ARCHIVE):
        response.update(status=status, body=body)
        redirect_download("ucihar", server.server_port, sha256=SHA256)

    response = {}
    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=partial(server.serve_forever, poll_interval=0.01)).start()
        yield set_response
        server.shutdown()


@pytest.mark.parametrize(
    ("name", "content"),
    [
        (ARCHIVE_NAME, ARCHIVE),
        ("UCI%20HAR%20Dataset.zip", ARCHIVE),
        (
            "human+activity+recognition+using+smartphones.zip",
            small_archives.build_zip({ARCHIVE_NAME: ARCHIVE}),
        ),
        (
            "human activity recognition using smartphones.zip",
            small_archives.build_zip({ARCHIVE_NAME: ARCHIVE}),
        ),
    ],
    ids=["spaces", "quoted", "outer", "outer with spaces"],
)
def test_a_supplied_archive_needs_no_checksum(tmp_path, name, content):
    (tmp_path / name).write_bytes(content)
    assert count_windows(tmp_path) == 15


def test_datadir_takes_precedence_over_the_codats_cache(tmp_path):
    cache = Path.home() / ".keras" / "datasets"
    cache.mkdir(parents=True)
    (cache / "UCI%20HAR%20Dataset.zip").write_bytes(ARCHIVE)
    assert count_windows(tmp_path / "new") == 15
    (tmp_path / ARCHIVE_NAME).touch()
    assert PUBLIC_DATASETS["ucihar"].archive.find_file(tmp_path) == tmp_path / ARCHIVE_NAME


def test_a_download_shows_progress_and_is_kept(tmp_path, serve_archive, capsys):
    serve_archive()
    assert count_windows(tmp_path) == 15
    assert (tmp_path / ARCHIVE_NAME).read_bytes() == ARCHIVE
    output = capsys.readouterr()
    assert "100%" in output.err and not output.out


@pytest.mark.parametrize(
    ("response", "cause"),
    [
        ({"status": 404}, "404"),
        ({"body": ARCHIVE[::-1]}, "wrong checksum"),
        ({"body": ARCHIVE[:999]}, "interrupted"),
    ],
    ids=["not found", "corrupted", "truncated"],
)
def test_a_failed_download_leaves_no_file(tmp_path, serve_archive, response, cause):
    serve_archive(**response)
    with pytest.raises(UserError, match=cause):
        count_windows(tmp_path)
    assert [path.name for path in tmp_path.iterdir()] == ["tfrecords"]


def test_a_connection_error_reports_the_url_and_the_destination_path(tmp_path):
    with pytest.raises(UserError) as error:
        count_windows(tmp_path)
    assert PUBLIC_DATASETS["ucihar"].archive.url in str(error.value)
    assert str(tmp_path / ARCHIVE_NAME) in str(error.value)


WISDM_ARCHIVE = small_archives.build_tar(
    "WISDM_ar_v1.1/WISDM_ar_v1.1_raw.txt", "".join(f"1,Walking,{i},1,2,3;\n" for i in range(20000))
)
INVALID_ARCHIVES = {
    "truncated zip": ("ucihar", ARCHIVE[:-100], "not a zip"),
    "corrupted zip": ("ucihar", ARCHIVE[:5000] + bytes(9) + ARCHIVE[5009:], "damaged"),
    "unrelated zip": ("ucihar", small_archives.build_zip({"cats.txt": "9"}), "lacks UCI HAR Dataset/train"),
    "no RARs": ("uwave", ARCHIVE, "no usable recording"),
    "no samples": ("ucihhar", small_archives.build_hhar_archive(["1;2;3"]), "0 usable lines"),
    "a renamed class": (
        "ucihhar",
        small_archives.build_hhar_archive(
            line.replace("sit", "Sit") for line in small_archives.generate_hhar_lines("a", 600)
        ),
        "200 malformed",
    ),
    "web page": ("wisdm_ar", b"<html>", "damaged"),
    "truncated tar": ("wisdm_ar", WISDM_ARCHIVE[:-4], "damaged"),
    "corrupted tar": ("wisdm_ar", WISDM_ARCHIVE[:-8] + bytes(4) + WISDM_ARCHIVE[-4:], "CRC"),
    "the other WISDM": ("wisdm_at", WISDM_ARCHIVE, "lacks home/share"),
    "too large": ("uwave", small_archives.build_zip({"U1 (1).rar": bytes(17 << 20)}), "limit of 16 MiB"),
}


@pytest.mark.parametrize(("name", "content", "cause"), INVALID_ARCHIVES.values(), ids=INVALID_ARCHIVES)
def test_an_invalid_archive_is_reported_in_one_line_and_kept(tmp_path, name, content, cause):
    path = tmp_path / PUBLIC_DATASETS[name].archive.name
    path.write_bytes(content)
    with pytest.raises(UserError, match=cause) as error:
        count_windows(tmp_path, name)
    assert str(path) in str(error.value) and "\n" not in str(error.value)
    assert path.read_bytes() == content
