"""Synthetic data in the layouts of the public archives."""

import io
import struct
import tarfile
import zipfile
import zlib

import numpy as np

HHAR_MEMBER_NAME = "Activity recognition exp/Phones_accelerometer.csv"
HHAR_HEADER = "Index,Arrival_Time,Creation_Time,x,y,z,User,Model,Device,gt"
HHAR_CLASSES = ["bike", "sit", "stand", "walk", "stairsup", "stairsdown"]
UCIHAR_CHANNELS = [f"{sensor}_{axis}" for sensor in ("body_acc", "body_gyro", "total_acc") for axis in "xyz"]


def build_zip(files):
    """Return the bytes of a zip, given its members' contents by name."""
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        for name, data in files.items():
            archive.writestr(name, data)
    return content.getvalue()


def build_tar(name, text):
    """Return the bytes of a .tar.gz with one member."""
    content, member = io.BytesIO(), tarfile.TarInfo(name)
    member.size = len(text.encode())
    with tarfile.open(fileobj=content, mode="w:gz", compresslevel=1) as archive:
        archive.addfile(member, io.BytesIO(text.encode()))
    return content.getvalue()


def build_rar(files):
    """Return the bytes of a RAR 2.9 archive whose members are stored without compression."""

    def build_block(block_type, flags, body):
        header = struct.pack("<BHH", block_type, flags, 7 + len(body)) + body
        return struct.pack("<H", zlib.crc32(header) & 0xFFFF) + header

    content = b"Rar!\x1a\x07\x00" + build_block(0x73, 0, bytes(6))
    for name, data in files.items():
        size = len(data)
        fields = struct.pack("<IIBIIBBHI", size, size, 2, zlib.crc32(data), 0, 29, 0x30, len(name), 0x20)
        content += build_block(0x74, 0x8000, fields + name.encode()) + data
    return content + build_block(0x7B, 0, b"")


def format_table(values):
    """Return rows of numbers as space-separated lines with CRLF endings."""
    return "".join("  ".join(f"{value:g}" for value in row) + "\r\n" for row in values).encode()


def generate_ucihar():
    """Return the archive's members, and each subject's windows and labels in file order."""
    rng = np.random.default_rng(0)
    subjects = rng.permutation(np.repeat([1, 2], 15))
    x = rng.integers(-99, 99, (30, 128, 9)).astype(np.float32) / 4
    y = np.zeros(30, int)
    for subject in (1, 2):
        y[subjects == subject] = np.arange(15) % 3
    files = {}
    for part, rows in (("train", slice(20)), ("test", slice(20, None))):
        directory = f"UCI HAR Dataset/{part}"
        files[f"{directory}/subject_{part}.txt"] = format_table(subjects[rows, None])
        files[f"{directory}/y_{part}.txt"] = format_table(y[rows, None] + 1)
        for index, channel in enumerate(UCIHAR_CHANNELS):
            files[f"{directory}/Inertial Signals/{channel}_{part}.txt"] = format_table(x[rows, :, index])
    return files, {str(subject): (x[subjects == subject], y[subjects == subject]) for subject in (1, 2)}


def generate_hhar_lines(subject, line_count, seed=0):
    """Return HHAR lines whose label changes every 200 lines, and so within windows."""
    values = np.random.default_rng(seed).normal(3, 2, (line_count, 3))
    return [
        f"{i},1424,1424696,{x:.6f},{y:.6f},{z:.6f},{subject},nexus4,nexus4_1,{HHAR_CLASSES[i // 200 % 3]}"
        for i, (x, y, z) in enumerate(values)
    ]


def build_hhar_archive(lines):
    """Return the bytes of an HHAR archive whose table has a header and `lines`."""
    return build_zip({HHAR_MEMBER_NAME: "\n".join([HHAR_HEADER, *lines, ""])})
