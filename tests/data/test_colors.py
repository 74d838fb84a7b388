import json
import struct

import numpy as np
import OpenEXR
import pillow_heif
import pytest
from PIL import ExifTags, Image, ImageCms, PngImagePlugin

from nerfcli.config import DataConfig
from nerfcli.data.capture import FrameFiles
from nerfcli.data.colors import read_profile
from nerfcli.data.dataset import Dataset
from nerfcli.data.image_files import read_alpha, read_color, read_depth, read_grey
from nerfcli.data.images import read_compact, read_photograph
from nerfcli.data.reading import read_capture
from nerfcli.errors import UserError
from tests.data.formats.captures import PATHS, frames_of, save_json
from tests.data.photographs import capture_of, saved
from tests.poses.scenery import as_hdr, ffmpeg, hlg_signal, pq_signal

pillow_heif.register_heif_opener()
COLORS = np.array([[20, 20, 20], [118, 118, 118], [180, 60, 50], [40, 170, 70], [50, 70, 180], [185, 150, 120]])
LIGHT = ((COLORS / 255 + 0.055) / 1.055) ** 2.4
ROUNDED = 5  # a wider gamut magnifies the rounding of luma and chroma; unconverted, the green is 40 or more out
# The XYZ of red, green and blue in columns, as the spaces' ICC profiles state them.
SRGB = np.array([[0.43607, 0.38515, 0.14307], [0.22249, 0.71687, 0.06061], [0.01392, 0.09708, 0.71410]])
ADOBE = np.array([[0.60974, 0.20528, 0.14919], [0.31111, 0.62567, 0.06322], [0.01947, 0.06087, 0.74457]])
P3 = np.array([[0.51512, 0.29198, 0.15710], [0.24120, 0.69225, 0.06657], [-0.00105, 0.04189, 0.78407]])


def icc(space, tags, kind=b"mntr", connection=b"XYZ "):
    white = fixed([0.9642, 1, 0.8249])
    table, body, start = struct.pack(">I", len(tags)), b"", 132 + 12 * len(tags)
    for key, value in tags.items():
        table, body = table + key + struct.pack(">II", start + len(body), len(value)), body + value
    header = struct.pack(">I4xI12s12x4s28x", start + len(body), 0x02100000, kind + space + connection, b"acsp") + white
    return header.ljust(128, b"\0") + table + body


def fixed(values):
    return np.rint(65536 * np.ravel(values)).astype(">i4").tobytes()


def curve(power):
    return b"curv\0\0\0\0" + struct.pack(">IHH", 1, round(256 * power), 0)


def rgb_profile(primaries, power):
    tags = {
        key: b"XYZ \0\0\0\0" + fixed(xyz) for key, xyz in zip((b"rXYZ", b"gXYZ", b"bXYZ"), primaries.T, strict=True)
    }
    return icc(b"RGB ", tags | dict.fromkeys((b"rTRC", b"gTRC", b"bTRC"), curve(power)))


def in_space(primaries, power=2.2):
    """The numbers of COLORS, from 0 to 1."""
    return (LIGHT @ np.linalg.solve(primaries, SRGB).T) ** (1 / power)


def patches(shares, top=255):
    return np.rint(top * shares[None]).repeat(16, 0).repeat(16, 1).astype(np.uint8 if top == 255 else "<u2")


def assert_true_colors(path, atol=2):
    np.testing.assert_allclose(np.asarray(read_color(path))[8, 8::16, :3], COLORS, atol=atol)


def deep_file(path, shares, *options):
    raw = ["-f", "rawvideo", "-pix_fmt", "rgb48le", "-s", "96x16", "-i", "-"]
    ffmpeg(*raw, *options, path, feed=patches(shares, 65535).tobytes())
    return path


def with_chunks(path, **chunks):
    """Puts them after a PNG's header."""
    with_header, rest = path.read_bytes()[:33], path.read_bytes()[33:]
    with path.open("wb") as file:
        file.write(with_header)
        for kind, data in chunks.items():
            PngImagePlugin.putchunk(file, kind.encode(), data)
        file.write(rest)
    return path


@pytest.mark.parametrize("suffix", ["jpg", "png", "tif", "webp", "heic", "avif"])
@pytest.mark.parametrize("primaries", [ADOBE, P3])
def test_a_profile_is_applied(tmp_path, primaries, suffix):
    exact = {"webp": {"lossless": True}, "tif": {}, "avif": {"quality": 100, "subsampling": "4:4:4"}}
    options = exact.get(suffix, {"quality": 100}) | {"icc_profile": rgb_profile(primaries, 2.2)}
    assert_true_colors(saved(tmp_path / f"a.{suffix}", patches(in_space(primaries)), **options), atol=ROUNDED)


def test_training_scoring_and_inspect_see_the_same_true_colour(tmp_path, cli):
    (tmp_path / "images").mkdir()
    picture = np.full((30, 40, 4), (*patches(in_space(ADOBE))[0, 48], 255), np.uint8)
    picture[:, :10, 3] = 0
    for name in PATHS:
        saved(tmp_path / name, picture, icc_profile=rgb_profile(ADOBE, 2.2))
    capture = read_capture(save_json(tmp_path, frames_of(PATHS)))
    np.testing.assert_allclose(Dataset(capture).image(0)[9, [0, 20]], [[0] * 4, [*COLORS[3], 255]], atol=2)
    np.testing.assert_allclose(255 * read_photograph(capture, 0, (4, 3), DataConfig()).color[1, 2], COLORS[3], atol=2)
    mean = json.loads(cli("inspect", tmp_path, "--json")[1])["frames"][0]["mean_color"]
    np.testing.assert_allclose(mean, 0.25 + 0.75 * COLORS[3] / 255, atol=0.01)


@pytest.mark.parametrize("size", [(48, 8), (24, 4), (30, 5)])
def test_a_picture_that_is_reduced_for_training_has_its_true_colours(tmp_path, size):
    path = saved(tmp_path / "a.png", patches(in_space(P3)), icc_profile=rgb_profile(P3, 2.2))
    color = read_compact(capture_of([FrameFiles(path)], [(96, 16)]), 0, size, DataConfig()).color
    np.testing.assert_allclose(color[2, 2 :: size[0] // 6], COLORS, atol=2)


def test_a_profile_of_srgb_costs_no_conversion():
    assert read_profile(ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes(), "RGB") is None


@pytest.mark.parametrize("profile", [b"damaged", rgb_profile(ADOBE, 2.2)[:200], icc(b"GRAY", {b"kTRC": curve(1)})])
def test_a_profile_that_is_damaged_or_for_other_pixels_is_passed_over(tmp_path, profile):
    assert_true_colors(saved(tmp_path / "a.png", patches(COLORS / 255), icc_profile=profile), atol=0)


@pytest.mark.parametrize(("power", "top"), [(1.8, 255), (1.8, 65535), (1, 65535)])
def test_a_grey_profile_is_applied(tmp_path, power, top):
    profile = icc(b"GRAY", {b"kTRC": curve(power)})
    path = saved(tmp_path / "a.png", patches(LIGHT[:, 0] ** (1 / power), top), icc_profile=profile)
    np.testing.assert_allclose(np.asarray(read_color(path))[8, 8::16], COLORS[:, [0, 0, 0]], atol=1)


def test_a_cmyk_profile_is_applied(tmp_path):
    # A press on which cyan ink prints a neutral L* of 50, magenta and yellow print nothing, and black prints black.
    table = [[0 if black else 128 if cyan else 255, 128, 128] for cyan, _, _, black in np.ndindex(2, 2, 2, 2)]
    ramp = bytes(range(256))
    press = b"mft1\0\0\0\0\4\3\2\0" + fixed(np.eye(3)) + 4 * ramp + np.uint8(table).tobytes() + 3 * ramp
    profile = icc(b"CMYK", {b"A2B0": press}, b"prtr", b"Lab ")
    Image.new("CMYK", (8, 8), (255, 0, 0, 0)).save(tmp_path / "a.jpg", icc_profile=profile)
    np.testing.assert_allclose(read_color(tmp_path / "a.jpg").getpixel((4, 4)), [119] * 3, atol=3)


def test_sixteen_bits_of_linear_light_keep_their_shadows(tmp_path):
    assert_true_colors(with_chunks(deep_file(tmp_path / "a.png", LIGHT), gAMA=struct.pack(">I", 100_000)), atol=0)
    profile = PngImagePlugin.zlib.compress(rgb_profile(SRGB, 1))
    assert_true_colors(with_chunks(deep_file(tmp_path / "b.png", LIGHT), iCCP=b"linear\0\0" + profile), atol=1)


@pytest.mark.parametrize("suffix", ["png", "tif"])
@pytest.mark.parametrize("orientation", [3, 6])
def test_a_picture_that_is_decoded_twice_is_turned_once(tmp_path, suffix, orientation):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    path = saved(tmp_path / f"a.{suffix}", patches(LIGHT), icc_profile=rgb_profile(SRGB, 1), exif=exif.tobytes())
    assert_true_colors(path, atol=3)


def test_a_pngs_gamma_and_primaries_are_applied_unless_it_says_srgb(tmp_path):
    white_first = np.uint32([31270, 32900, 68000, 32000, 26500, 69000, 15000, 6000])
    chunks = {"gAMA": struct.pack(">I", 55_556), "cHRM": white_first.astype(">u4").tobytes()}
    assert_true_colors(with_chunks(saved(tmp_path / "a.png", patches(in_space(P3, 1.8))), **chunks))
    assert_true_colors(with_chunks(saved(tmp_path / "b.png", patches(COLORS / 255)), sRGB=b"\0", **chunks), atol=0)


@pytest.mark.parametrize(
    "chunks",
    [{"gAMA": struct.pack(">I", gamma)} for gamma in (45_455, 50_994, 0)]
    + [{"cHRM": bytes(32)}, {"cICP": b"\1\1\0\1"}],
)
def test_the_chunks_that_converters_write_for_srgb_and_video_change_nothing(tmp_path, chunks):
    assert_true_colors(with_chunks(saved(tmp_path / "a.png", patches(COLORS / 255)), **chunks), atol=0)


@pytest.mark.parametrize("suffix", ["avif", "png"])
@pytest.mark.parametrize(("transfer", "signal"), [("arib-std-b67", hlg_signal), ("smpte2084", pq_signal)])
def test_an_hdr_picture_comes_out_as_the_srgb_that_it_shows(tmp_path, transfer, signal, suffix):
    path = tmp_path / f"a.{suffix}"
    if suffix == "png":
        with_chunks(deep_file(path, as_hdr(COLORS, signal)), cICP=bytes([9, 16 if signal is pq_signal else 18, 0, 1]))
    else:
        tags = f"setparams=colorspace=bt2020nc:color_primaries=bt2020:color_trc={transfer}"
        encoding = f"scale=out_color_matrix=bt2020:out_range=pc,format=yuv444p10le,{tags}"
        deep_file(path, as_hdr(COLORS, signal), "-vf", encoding, "-c:v", "libaom-av1", "-crf", 0, "-cpu-used", 8)
    assert_true_colors(path, atol=ROUNDED)


def test_a_heics_code_points_for_display_p3_are_applied(tmp_path):
    numbers = 1.055 * in_space(P3, 2.4) - 0.055
    tags = {"color_primaries": 12, "transfer_characteristics": 13, "matrix_coefficients": 6, "full_range_flag": 1}
    assert_true_colors(saved(tmp_path / "a.heic", patches(numbers), quality=-1, **tags), atol=3)


@pytest.mark.parametrize(("space", "shares"), [(0xFFFF, in_space(ADOBE)), (1, COLORS / 255)])
def test_a_cameras_adobe_rgb_is_known_by_its_tags(tmp_path, space, shares):
    exif = Image.Exif()
    exif[ExifTags.IFD.Exif] = {ExifTags.Base.ColorSpace: space, ExifTags.IFD.Interop: {1: "R03"}}
    assert_true_colors(saved(tmp_path / "a.jpg", patches(shares), exif=exif, quality=100), atol=ROUNDED)


def test_an_exrs_primaries_are_applied(tmp_path):
    header = {"type": OpenEXR.scanlineimage, "chromaticities": (0.68, 0.32, 0.265, 0.69, 0.15, 0.06, 0.3127, 0.329)}
    OpenEXR.File(header, {"RGB": patches(in_space(P3, 1), 65535) / np.float32(65535)}).write(str(tmp_path / "a.exr"))
    assert_true_colors(tmp_path / "a.exr", atol=1)


@pytest.mark.parametrize("read", [read_grey, read_alpha, read_depth])
def test_masks_alpha_and_depth_are_numbers_and_not_colours(tmp_path, read):
    ramp = np.arange(256, dtype=np.uint8)[None]
    tagged = saved(tmp_path / "a.png", ramp, icc_profile=icc(b"GRAY", {b"kTRC": curve(1)}))
    np.testing.assert_array_equal(read(tagged), read(saved(tmp_path / "b.png", ramp)))


def test_postscript_under_a_pictures_name_is_not_run(tmp_path):
    Image.new("RGB", (8, 8)).save(tmp_path / "a.png", "EPS")
    with pytest.raises(UserError, match="not an image of a known type"):
        read_color(tmp_path / "a.png")
