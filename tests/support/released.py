"""The files that release 0.1.0 wrote, unpacked for a test. tests/format_1/make_archive.py describes them."""

import tarfile
from pathlib import Path

ARCHIVE = Path(__file__).parents[1] / "format_1" / "archive.tar.xz"


def unpack(folder, monkeypatch):
    """Unpack the archive into a test's home, where it is the default store and cache, and serve its encoder offline."""
    with tarfile.open(ARCHIVE) as archive:
        archive.extractall(folder, filter="data")
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(folder / "hub"))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    return folder


def contents(folder):
    """The bytes of every file under a folder, by path."""
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}
