"""A plug-in's images, in every form that Pillow writes."""

import io
import zlib

import numpy as np
import pytest
from PIL import Image

import featurestore as fs
from featurestore.png.decoding import ImageDecoder
from featurestore.png.images import Format, pack
from featurestore.png.inflate import decode_own
from support import market

PLUGIN = """
import io
import numpy as np, pyarrow as pa
from PIL import Image
import featurestore as fs

def drawn(close, width=8, kind="PNG"):
    pixels = np.random.default_rng(int(close)).integers(0, 256, (6, width, 3), np.uint8)
    Image.fromarray(pixels).save(file := io.BytesIO(), kind)
    return file.getvalue()

class Mine(fs.Pipeline):
    name = "mine"
    columns = tuple(fs.Column(name, "", "image", inputs=("close",), lookback=0) for name in ("png", "photo", "mixed"))
    columns += (fs.Column("pair", "", "vector", inputs=("close",), lookback=0, width=2),)

    def compute(self, frame, rows):
        close = frame["close"][rows]
        return {
            "png": pa.array([drawn(value) if int(value) % 3 else None for value in close], pa.binary()),
            "photo": pa.array([drawn(value, kind="JPEG") for value in close], pa.binary()),
            "mixed": pa.array([drawn(value, 8 + int(value) % 2) for value in close], pa.binary()),
            "pair": pa.array([[value, -value] if int(value) % 3 else None for value in close], pa.list_(pa.float32())),
        }
"""


def saved(image, kind="PNG", **options):
    image.save(file := io.BytesIO(), kind, **options)
    return file.getvalue()


def noise(seed, size=(13, 9)):
    return Image.fromarray(np.random.default_rng(seed).integers(0, 256, (*size[::-1], 4), np.uint8))


def by_pillow(file):
    return np.asarray(Image.open(io.BytesIO(file)).convert("RGBA"))[..., :3].transpose(2, 0, 1)


FORMS = {
    **{mode: lambda image, mode=mode: saved(image.convert(mode)) for mode in ("1", "L", "LA", "RGB", "RGBA")},
    **{f"P{n}": lambda image, n=n: saved(image.convert("RGB").quantize(n)) for n in (2, 4, 11, 16, 200)},
    "transparent": lambda image: saved(image.quantize(16)),
    "optimised": lambda image: saved(image.convert("RGB"), optimize=True, dpi=(72, 72)),
    "jpeg": lambda image: saved(image.convert("RGB"), "JPEG", progressive=True),
    "grey jpeg": lambda image: saved(image.convert("L"), "JPEG"),
    "cmyk jpeg": lambda image: saved(image.convert("CMYK"), "JPEG"),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_reads_as_pillow_reads_it(form):
    files = [FORMS[form](noise(seed)) for seed in range(3)]
    channels = 1 if form in ("1", "L", "LA", "grey jpeg") else 3
    for examples in (files, files[:1]):
        expected = [by_pillow(file)[:channels] for file in files]
        np.testing.assert_array_equal(ImageDecoder("c", examples).decode(files), expected, strict=True)


def test_sixteen_bit_grey_is_scaled_and_a_large_palette_image_is_whole(monkeypatch):
    monkeypatch.setattr("PIL.ImageFile.MAXBLOCK", 1 << 15)  # Pillow then cuts the pixels into several chunks.
    deep = saved(Image.fromarray(np.array([[0, 257 * 100, 65535]], np.uint16)))
    assert ImageDecoder("c", [deep]).decode([deep]).tolist() == [[[[0, 100, 255]]]]
    large = saved(noise(0, (1500, 1200)).convert("RGB").quantize(16))
    assert large.count(b"IDAT") > 1
    np.testing.assert_array_equal(ImageDecoder("c", [large]).decode([large])[0], by_pillow(large))


def test_our_own_take_the_fast_path_unless_filtered():
    form, pixels = Format(2, 4, [(0, 0, 0), (9, 8, 7), (1, 2, 3)]), np.array([[0, 1, 1, 0], [1, 1, 2, 0]], np.uint8)
    (ours,) = form.render(lambda rows, lines: pack(pixels, lines[0]), np.zeros(1), np.ones(1, bool)).to_pylist()
    decoder = ImageDecoder("c", [ours])
    np.testing.assert_array_equal(decoder.decode([ours], pytest.fail)[0], by_pillow(ours))
    chunk = b"IDAT" + zlib.compress(bytes([0, 0x01, 0x10, 2, 0x10, 0x10]))  # The second line adds to the first.
    filtered = form.head + (len(chunk) - 4).to_bytes(4) + chunk + zlib.crc32(chunk).to_bytes(4) + ours[-12:]
    np.testing.assert_array_equal(decoder.decode([filtered])[0], by_pillow(ours))


def test_no_flipped_bit_or_cut_gives_wrong_pixels():
    pixels = np.random.default_rng(0).integers(0, 3, (6, 20), np.uint8).repeat(3, axis=0)
    form = Format(18, 20, [(0, 0, 0), (9, 8, 7), (1, 2, 3)])
    (ours,) = form.render(lambda rows, lines: pack(pixels, lines[0]), np.zeros(1), np.ones(1, bool)).to_pylist()
    flipped = [(int.from_bytes(ours) ^ 1 << bit).to_bytes(len(ours)) for bit in range(8 * len(ours))]
    found = [decode_own(form, [ours, file]) for file in [*flipped, *(ours[:end] for end in range(len(ours)))]]
    # Bits of the framing and of the shared code do not make pixels, so they are not read.
    assert all((both == by_pillow(ours)).all() for both in found if both is not None)
    assert sum(both is None for both in found) > 8 * (len(form.head) + 40)


def test_what_cannot_share_a_batch_is_refused():
    grey, colour = (saved(noise(0).convert(mode)) for mode in ("L", "RGB"))
    assert ImageDecoder("c", [grey, colour]).decode([grey]).shape == (1, 3, 9, 13)
    for file, message in ((colour, "colour"), (grey[:60], "no whole PNG"), (b"text", "no whole PNG")):
        with pytest.raises(fs.FeaturestoreError, match=message):
            ImageDecoder("c", [grey]).decode([file])


def test_a_plugins_images_and_vectors_reach_a_batch(build, home):
    (home / "mine.py").write_text(PLUGIN)
    snapshot = build(market(["AAA", "BBB"], 40), plugins=["mine.py"], pipelines="charts,mine")
    stored = snapshot.sql("SELECT m.*, close FROM mine m JOIN bars USING (symbol, time) ORDER BY time, symbol")
    whole = stored[stored.png.notna()]
    found = snapshot.dataset({"a": fs.Chart("mine.png"), "b": fs.Chart("photo"), "v": fs.Vector("mine")}).to_numpy()
    assert 0 < len(whole) < len(stored)
    np.testing.assert_array_equal(found["a"], [by_pillow(file) for file in whole.png])
    np.testing.assert_array_equal(found["b"], [by_pillow(file) for file in whole.photo])
    np.testing.assert_allclose(found["v"], np.outer(whole.close, [1, -1]), rtol=1e-6)
    masked = snapshot.dataset({"v": fs.Vector("pair", mask=True)}).to_numpy()
    assert masked["v_mask"].tolist() == masked["v"].any(axis=1).tolist() == stored.png.notna().tolist()
    with pytest.raises(fs.FeaturestoreError, match=r"mine\.mixed holds images of mixed sizes"):
        snapshot.dataset({"x": fs.Chart("mixed")}).to_numpy()
    with pytest.raises(fs.FeaturestoreError, match=r"charts\.png or mine\.png"):
        snapshot.dataset({"x": fs.Chart("png")})
    assert snapshot.show("AAA", "2020-02-27").size == (1200, 1140)
