import struct
import zlib

import numpy as np
import OpenEXR
import pillow_heif
import pytest
from PIL import ExifTags, Image, ImageOps

from nerfcli.data.image_files import Header, read_color, read_depth, read_header, read_mask, turned
from nerfcli.errors import UserError
from tests.data.photographs import noise, saved

LEFT = np.arange(32)[None].repeat(16, 0) < 16


def png(width, height, bits, color_type, rows=b""):
    def chunk(kind, data):
        return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))

    header = struct.pack(">IIBBBBB", width, height, bits, color_type, 0, 0, 0)
    return b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", header) + chunk(b"IDAT", zlib.compress(rows)) + chunk(b"IEND", b"")


def exr(path, **channels):
    OpenEXR.File({"type": OpenEXR.scanlineimage}, {name: np.float32(part) for name, part in channels.items()}).write(
        str(path)
    )
    return path


@pytest.mark.parametrize("suffix", ["png", "tif", "pgm"])
def test_sixteen_bit_grey_is_scaled_not_clipped(tmp_path, suffix):
    grey = noise(5, 7)
    color = read_color(saved(tmp_path / f"a.{suffix}", grey.astype(np.uint16) * 257))
    np.testing.assert_array_equal(color, np.dstack([grey] * 3))


@pytest.mark.parametrize(("color_type", "channels"), [(2, [0, 1, 2]), (6, [0, 1, 2, 3]), (4, [0, 0, 0, 1])])
def test_sixteen_bit_colour_and_alpha_are_scaled(tmp_path, color_type, channels):
    values = noise(5, 7, channels[-1] + 1)
    rows = b"".join(b"\0" + (row.astype(np.uint16) * 257).astype(">u2").tobytes() for row in values)
    (tmp_path / "a.png").write_bytes(png(7, 5, 16, color_type, rows))
    np.testing.assert_array_equal(read_color(tmp_path / "a.png"), values[..., channels])
    assert read_header(tmp_path / "a.png") == Header(7, 5, len(channels) == 4, 1)


def test_grey_with_alpha_becomes_rgba(tmp_path):
    values = noise(5, 7, 2)
    np.testing.assert_array_equal(read_color(saved(tmp_path / "a.png", values)), values[..., [0, 0, 0, 1]])


def test_a_palette_gives_its_colours_and_its_transparency(tmp_path):
    image = Image.frombytes("P", (2, 1), b"\0\1")
    image.putpalette([10, 20, 30, 200, 100, 50])
    image.save(tmp_path / "a.png", transparency=0)
    assert np.asarray(read_color(tmp_path / "a.png")).tolist() == [[[10, 20, 30, 0], [200, 100, 50, 255]]]
    assert read_header(tmp_path / "a.png").has_alpha


@pytest.mark.parametrize("name", ["a.heic", "a.jpg"])
def test_a_phones_heic_is_read_whatever_its_suffix(tmp_path, name):
    pillow_heif.from_pillow(Image.new("RGB", (64, 64), (200, 100, 50))).save(tmp_path / name, quality=95)
    np.testing.assert_allclose(read_color(tmp_path / name), np.full((64, 64, 3), (200, 100, 50)), atol=3)


@pytest.mark.parametrize(("mode", "name"), [("CMYK", "a.jpg"), ("RGB", "a.webp"), ("RGB", "a.JPG")])
def test_other_kinds_of_file_give_their_colour(tmp_path, mode, name):
    Image.new("RGB", (64, 64), (200, 100, 50)).convert(mode).save(tmp_path / name, quality=95)
    np.testing.assert_allclose(read_color(tmp_path / name), np.full((64, 64, 3), (200, 100, 50)), atol=3)


def test_exr_is_turned_from_premultiplied_linear_light_into_srgb(tmp_path):
    path = exr(tmp_path / "a.exr", R=[[0.2159, 0.108]], G=[[7, 0.5]], B=[[np.nan, 0]], A=[[1, 0.5]])
    assert np.asarray(read_color(path)).tolist() == [[[128, 255, 0, 255], [128, 255, 0, 128]]]
    assert read_header(path) == Header(2, 1, True, 1)


@pytest.mark.parametrize("suffix", ["png", "tif"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_turning_by_the_headers_orientation_gives_what_a_viewer_shows(tmp_path, orientation, suffix):
    image = Image.fromarray(noise(5, 7, 3))
    image.getexif()[ExifTags.Base.Orientation] = orientation
    path = tmp_path / f"a.{suffix}"
    image.save(path, exif=image.getexif())
    header, color = read_header(path), np.asarray(read_color(path))
    assert read_color(path, header.opens_upright).size == (header.width, header.height)
    np.testing.assert_array_equal(color, image)
    np.testing.assert_array_equal(read_color(path, upright=True), ImageOps.exif_transpose(image))
    np.testing.assert_array_equal(turned(color, header.orientation), ImageOps.exif_transpose(image))


@pytest.mark.parametrize("options", [{"format": "JPEG"}, {"format": "JPEG", "dpi": (72, 72)}, {"format": "PNG"}])
@pytest.mark.parametrize("tags", [b"not a TIFF header", b"II*\0\x08"])
def test_a_damaged_exif_block_does_not_cost_the_picture(tmp_path, options, tags):
    path = saved(tmp_path / "a", noise(5, 7, 3), exif=b"Exif\0\0" + tags, **options)
    assert read_header(path) == Header(7, 5, False, 1)


@pytest.mark.parametrize("suffix", ["png", "jpg", "exr", "npy"])
@pytest.mark.parametrize("kept", [0, 0.02, 0.6])
def test_a_file_that_is_cut_short_is_refused_by_name(tmp_path, suffix, kept):
    path = tmp_path / f"cut.{suffix}"
    {"exr": lambda: exr(path, Y=noise(64, 64)), "npy": lambda: np.save(path, noise(64, 64))}.get(
        suffix, lambda: saved(path, noise(64, 64))
    )()
    path.write_bytes(path.read_bytes()[: int(kept * path.stat().st_size)])
    with pytest.raises(UserError, match=rf"Cannot read .*cut\.{suffix}"):
        (read_depth if suffix == "npy" else read_color)(path)


def test_a_missing_file_is_refused_with_the_systems_reason(tmp_path):
    with pytest.raises(UserError, match=r"gone\.png: No such file"):
        read_color(tmp_path / "gone.png")


@pytest.mark.parametrize("read", [read_header, read_color, read_mask, read_depth])
def test_an_image_past_the_limit_is_refused_from_its_header(tmp_path, read):
    (tmp_path / "huge.png").write_bytes(png(20_000, 20_000, 8, 0))
    with pytest.raises(UserError, match="20000x20000, past the limit"):
        read(tmp_path / "huge.png")


def test_a_large_panorama_within_the_limit_is_accepted(tmp_path):
    (tmp_path / "wide.png").write_bytes(png(22_000, 11_000, 8, 2))
    assert read_header(tmp_path / "wide.png").width == 22_000


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("one_bit.png", LEFT),
        ("white.png", LEFT * np.uint8(255)),
        ("zero_and_one.png", LEFT * np.uint8(1)),
        ("labels.png", LEFT * (1 + noise(16, 32) % 5)),
        ("sixteen_bit.png", LEFT * np.uint16(65535)),
        ("sixteen_bit_one.png", LEFT * np.uint16(1)),
        ("float.tif", LEFT * np.float32(1)),
        ("colour.jpg", np.dstack([np.where(LEFT, 255 - noise(16, 32) // 8, noise(16, 32) // 8)] * 3)),
        ("red.png", LEFT[..., None] * np.uint8([128, 0, 0])),
        ("white_on_clear.png", np.dstack([np.full((16, 32, 3), 255, np.uint8), LEFT * np.uint8(255)])),
    ],
)
def test_masks_as_tools_save_them_all_read_alike(tmp_path, name, values):
    np.testing.assert_array_equal(read_mask(saved(tmp_path / name, values)), LEFT)


def test_depth_keeps_its_precision_in_every_kind_of_file(tmp_path):
    steps = np.array([[0, 1, 257, 65535]], np.uint16)
    np.testing.assert_array_equal(read_depth(saved(tmp_path / "a.png", steps)), steps)
    metres, known = np.float32([[1.2345678, np.nan], [np.inf, -1]]), np.float32([[1.2345678, 0], [0, 0]])
    np.save(tmp_path / "a.npy", metres[..., None].astype(np.float64))
    for path in (tmp_path / "a.npy", saved(tmp_path / "a.tif", metres), exr(tmp_path / "a.exr", Z=metres, A=known)):
        np.testing.assert_array_equal(read_depth(path), known)


def test_a_coloured_picture_of_depth_is_refused(tmp_path):
    np.save(tmp_path / "a.npy", noise(4, 4, 3))
    with pytest.raises(UserError, match="height by width"):
        read_depth(tmp_path / "a.npy")
    with pytest.raises(UserError, match="depth has one channel"):
        read_depth(saved(tmp_path / "a.png", noise(4, 4, 3)))
