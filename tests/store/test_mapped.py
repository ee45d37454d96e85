import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import featurestore as fs
from featurestore.store import parts
from featurestore.store.mapped import FloatReader
from featurestore.store.versions import Store


def random_table(rng, rows):
    """Columns with each kind of nulls. The text before them moves their pages to odd bytes."""
    values, row = rng.normal(size=rows).astype(np.float32), np.arange(rows)
    nulls = {
        "whole": row < 0,
        "empty": row >= 0,
        "warm_up": row % 251 < rng.integers(1, 200),
        "last": row == rows - 1,
        "rare": rng.random(rows) < 0.002,
        "stretch": (row > rows // 3) & (row < rows // 3 + 150) & (rng.random(rows) < 0.5),
        "scattered": rng.random(rows) < 0.5,
    }
    columns = {name: pa.array(values + at, mask=mask) for at, (name, mask) in enumerate(nulls.items())}
    return pa.table({"text": pa.repeat("x" * rng.integers(1, 9), rows), **columns, "counts": values.round()})


@pytest.mark.parametrize("seed", range(4))
def test_picked_values_equal_those_that_arrow_decodes(seed, store, monkeypatch):
    monkeypatch.setattr(parts, "GROUP_ROWS", 20_000)
    rng, reader = np.random.default_rng(seed), FloatReader(store)
    stored = [parts.write_part(store, "t", random_table(rng, rows)) for rows in (1, 7, 0, 1500, 45_003)]
    names = sorted(reader.columns(stored[0])) * 2
    whole = parts.read_parts(store, stored)
    expected = np.array([np.append(whole[name].to_numpy(), np.nan) for name in names])
    assert len(names) == 16
    runs = [np.arange(first, first + rng.integers(1, 50)) for first in rng.integers(0, len(whole) - 50, 20)]
    for rows in (np.arange(len(whole)), rng.integers(-1, len(whole), 80_000), np.array([-1, 3, 3, 5]), np.arange(0)):
        np.testing.assert_array_equal(reader.take(stored, names, rows), expected[:, rows])
    few = [names.index(name) for name in ("whole", "rare", "warm_up")]  # Many runs of these have no null.
    for rows in runs:
        np.testing.assert_array_equal(reader.take(stored, [names[at] for at in few], rows), expected[few][:, rows])


def test_only_repeated_values_and_scattered_nulls_are_decoded():
    store, decoded = Store.open(), []
    part = parts.write_part(store, "t", table := random_table(np.random.default_rng(0), 20_000))

    def decode(part, names):
        decoded.extend(names)
        return parts.read_parts(store, [part], names)

    FloatReader(store).take([part], table.column_names[1:], np.array([5]), decode)
    assert decoded == ["scattered", "counts"]
    chunks = pq.read_metadata(store.files.address(part.path)).row_group(0)
    assert chunks.column(8).total_compressed_size < chunks.column(1).total_compressed_size / 4


def test_a_flipped_bit_is_an_error_and_a_repair_is_seen(home):
    store, table = Store.open(), pa.table({"x": np.arange(2000, dtype=np.float32)})
    part, reader = parts.write_part(store, "t", table), FloatReader(store)
    assert reader.take([part], ["x"], np.array([1000])).tolist() == [[1000]]
    file = home / "store" / part.path
    file.write_bytes(file.read_bytes().replace(np.float32(1000).tobytes(), np.float32(1001).tobytes()))
    with pytest.raises(fs.FeaturestoreError, match="altered"):
        reader.take([part], ["x"], np.array([1000]))
    store.files.write(part.path, memoryview(parts.encode(table)))
    assert reader.take([part], ["x"], np.array([1000])).tolist() == [[1000]]
