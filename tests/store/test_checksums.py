"""A flipped bit is an error on every way of reading, and never a wrong value."""

import errno
import os
import random
import shutil
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyarrow as pa
import pytest

import featurestore as fs
from featurestore import disk
from featurestore.store import checksums
from featurestore.store.parts import read_parts, write_part
from featurestore.store.versions import Store
from support import market, released


def flipped(data, at, bit=2):
    return data[:at] + bytes([data[at] ^ 1 << bit]) + data[at + 1 :]


def flip(store, part):
    data = store.files.read(part.path)
    store.files.write(part.path, flipped(data, len(data) // 3))


def test_no_flipped_bit_changes_what_a_column_reads(home):
    """The part has many blocks. Only those of the column and the footer are checked, so some flips go unnoticed."""
    store, rng = Store.open(), np.random.default_rng(0)
    table = pa.table({f"c{number}": rng.random(30_000) for number in range(6)})
    part = write_part(store, "t", table)
    data, outcomes = store.files.read(part.path), set()
    for trial, at in enumerate([*range(0, len(data), 20_011), *range(len(data) - 1, len(data) - 700, -37)]):
        copy = Store.open(home / str(trial))
        copy.files.write(part.path, flipped(data, at, trial % 8), durable=False)
        try:
            outcomes.add(read_parts(copy, [part], ["c2"]).equals(table.select(["c2"])))
        except fs.FeaturestoreError as error:
            outcomes.add(str(error).split(";")[0])
        with pytest.raises(fs.FeaturestoreError, match="is altered"):
            read_parts(copy, [part])
        shutil.rmtree(copy.root)
    assert outcomes == {True, f"The part {part.path} is altered"}


@pytest.mark.parametrize(
    ("name", "read"),
    [
        ("bars", lambda snap: snap.sql("SELECT sum(close) FROM adjusted_bars")),
        ("bars", lambda snap: snap.check_data()),
        ("bars", lambda snap: fs.compute({"gap": "open / close"}, snap)),
        ("indicators", lambda snap: snap.sql("FROM query_table(?)", ["indicators"])),
        ("indicators", lambda snap: snap.asof(snap.sql("SELECT symbol, time FROM bars"), ["rsi_14"])),
        ("indicators", lambda snap: next(snap.dataset({"x": fs.Window(["rsi_14"])}).batches())),
        ("charts", lambda snap: next(snap.dataset({"x": fs.Chart()}).batches())),
        ("embeddings", lambda snap: snap.dataset({"x": fs.Text()}).to_numpy()),
    ],
)
@pytest.mark.parametrize("written_by", ["this release", "0.1.0"])
def test_each_reader_refuses_a_flipped_bit(name, read, written_by, full, home, monkeypatch):
    if written_by == "0.1.0":
        released.unpack(home, monkeypatch)
    else:
        shutil.copytree(full.store.root, home / "store")
    snapshot = fs.load()
    part = max(snapshot.manifest.table(name).parts, key=lambda part: part.bytes)
    flip(snapshot.store, part)
    with pytest.raises(fs.FeaturestoreError, match=f"{part.path} is altered; run `featurestore check files`"):
        read(snapshot)


def test_sql_and_diff_notice_damage_that_comes_later_and_other_tables_still_read(build, store, cli):
    build(market(), end="2020-06-01")
    snapshot, query = build(market()), "SELECT sum(rsi_14) FROM indicators"
    connection = snapshot.connect()
    if not store.files.remote:  # On S3, DuckDB keeps the ranges that it has fetched.
        assert connection.execute(query).fetchone()[0] > 0
    flip(store, max(snapshot.manifest.table("indicators").parts, key=lambda part: (part.period, part.bucket)))
    assert connection.execute("SELECT count(*) FROM bars").fetchone() == (360,)
    if not store.files.remote:
        with pytest.raises(Exception, match="is altered"):
            connection.execute(query)
    for command in (["sql", query], ["diff", "all@1", "all@2"]):
        code, said = cli(*command)
        assert (code, "is altered" in said) == (1, True), said


def test_a_format_1_part_on_s3_is_verified_whole(bucket, home, monkeypatch):
    for path, data in released.contents(released.unpack(home / "old", monkeypatch) / "store").items():
        if "/tasks/" not in str(path) and "/locks/" not in str(path):
            bucket.files.write(path.relative_to(home / "old/store").as_posix(), data)
    assert fs.load().sql("SELECT count(*) AS n FROM bars").n.item() == 360
    flip(bucket, fs.load().manifest.table("bars").parts[-1])
    with pytest.raises(fs.FeaturestoreError, match="is altered"):
        fs.load(cache="elsewhere").sql("SELECT sum(close) FROM bars")


def test_a_damaged_local_copy_of_an_s3_part_is_fetched_again(bucket, build, home):
    def closes():
        return fs.load().dataset({"x": fs.Window(["close"])}).to_numpy()["x"].tolist()

    build(market(), pipelines=[])
    expected = closes()
    for copy in (home / "cache/parts").iterdir():
        copy.write_bytes(flipped(copy.read_bytes(), 100))
    assert closes() == expected


def test_checksums_are_the_standard_crc_32_of_each_block():
    import base64
    import zlib

    data = random.Random(0).randbytes(131_072 + 5)
    expected = [zlib.crc32(data[:131_072]), zlib.crc32(data[131_072:])]
    assert np.frombuffer(base64.b64decode(checksums.block_checksums(data)), "<u4").tolist() == expected


@pytest.mark.parametrize("marker", [b"", b'{"form', b"[]", b'{"format": "x"}', b"\xff\xfe\x00"])
def test_a_damaged_marker_is_named_and_its_cure_works(marker, build, home, cli):
    build(market(), pipelines=[], end="2020-06-01")
    (home / "store/featurestore.json").write_bytes(marker)
    code, said = cli("log")
    assert (code, "featurestore.json is damaged; delete it" in said) == (1, True)
    (home / "store/featurestore.json").unlink()
    assert (fs.load().version, fs.gc().files, build(market(), pipelines=[]).version) == (1, 0, 2)
    assert (home / "store/featurestore.json").read_text() == '{"format": 2}'


def test_without_hard_links_a_store_works_and_one_of_many_writers_wins(build, home, monkeypatch):
    def refuse(*arguments, **options):
        raise OSError(errno.EPERM, "Operation not permitted")

    def write(number):
        try:
            disk.write(home / "race/file", bytes([number]) * 1000, exclusive=True)
        except FileExistsError:
            return None
        return number

    monkeypatch.setattr(os, "link", refuse)
    assert fs.tag(build(market(), pipelines=[]).name, "paper") == "all@1"
    with ThreadPoolExecutor(8) as pool:
        (winner,) = filter(None, pool.map(write, range(1, 33)))
    assert released.contents(home / "race") == {home / "race/file": bytes([winner]) * 1000}
