import numpy as np
import pillow_heif
import pytest
from PIL import ExifTags, Image, ImageCms

from nerfcli.poses.photographs import write_photographs
from nerfcli.poses.sources import find_source
from tests.poses.scenery import as_hdr, hlg_signal, mottle, pq_signal

pillow_heif.register_heif_opener()
UPRIGHT = Image.fromarray(mottle((96, 64)).astype(np.uint8)).convert("RGB")
ORANGE = (180, 90, 50)


@pytest.fixture
def photos(tmp_path):
    (tmp_path / "photos").mkdir()
    for name in ("x.jpg", "y.jpg", "z.jpg"):
        UPRIGHT.save(tmp_path / "photos" / name)
    return tmp_path / "photos"


def convert(photos, max_side=None):
    return write_photographs(find_source(photos), photos.parent / "images", max_side)


def first_written(photos):
    return Image.open(photos.parent / "images" / convert(photos)[0].name)


@pytest.mark.parametrize("suffix", ["jpg", "HEIC", "png", "tif"])
@pytest.mark.parametrize(("orientation", "turns"), [(6, 1), (3, 2), (8, 3)])
def test_a_rotation_tag_is_applied_once_and_dropped(photos, suffix, orientation, turns):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    Image.fromarray(np.rot90(UPRIGHT, turns)).save(
        photos / f"a.{suffix}", exif=exif.tobytes(), **({} if suffix == "tif" else {"quality": 90})
    )
    written = first_written(photos)
    assert (written.format, written.mode, dict(written.getexif())) == ("JPEG", "RGB", {})
    assert np.abs(np.asarray(written, float) - UPRIGHT).mean() < 4


def test_a_colour_profile_is_applied_and_dropped(photos):
    # sRGB's profile with its red and blue exchanged.
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    profile = profile.replace(b"rXYZ", b"swap").replace(b"bXYZ", b"rXYZ").replace(b"swap", b"bXYZ")
    Image.new("RGB", (64, 64), ORANGE).save(photos / "a.heic", icc_profile=profile, quality=95)
    written = first_written(photos)
    np.testing.assert_allclose(written.getpixel((9, 9)), ORANGE[::-1], atol=3)
    assert "icc_profile" not in written.info


@pytest.mark.parametrize(("transfer", "signal"), [(18, hlg_signal), (16, pq_signal)])
def test_an_hdr_heic_comes_out_as_the_srgb_that_it_shows(photos, transfer, signal):
    pixels = np.rint(65535 * as_hdr(np.full((64, 64, 3), ORANGE), signal)).astype(np.uint16)
    tags = {"color_primaries": 9, "transfer_characteristics": transfer, "matrix_coefficients": 9, "full_range_flag": 1}
    pillow_heif.from_bytes("RGB;16", (64, 64), pixels.tobytes()).save(photos / "a.heic", quality=-1, **tags)
    np.testing.assert_allclose(first_written(photos).getpixel((9, 9)), ORANGE, atol=4)


def test_a_damaged_profile_does_not_cost_the_photograph(photos):
    Image.new("RGB", (64, 64), ORANGE).save(photos / "a.jpg", icc_profile=b"damaged")
    np.testing.assert_allclose(first_written(photos).getpixel((9, 9)), ORANGE, atol=2)


def test_sixteen_bit_grey_is_scaled_and_not_clipped(photos):
    Image.fromarray(np.full((64, 64), 100 * 257, np.uint16)).save(photos / "a.png")
    assert first_written(photos).getpixel((9, 9)) == (100, 100, 100)


def test_a_cut_out_keeps_its_transparency(photos):
    Image.new("RGBA", (64, 64), (*ORANGE, 77)).save(photos / "a.png")
    assert first_written(photos).getpixel((9, 9)) == (*ORANGE, 77)


def test_the_focal_length_follows_the_reduced_size(photos):
    exif = Image.Exif()
    exif.get_ifd(ExifTags.IFD.Exif)[ExifTags.Base.FocalLengthIn35mmFilm] = 27
    Image.new("RGB", (360, 240)).save(photos / "a.jpg", exif=exif)
    tagged, plain, *_ = convert(photos, max_side=180)
    assert (tagged.size, tagged.focal, plain.focal) == ((180, 120), pytest.approx(135), None)
    assert tagged.device != plain.device


def test_a_jpeg_is_copied_unless_it_must_change(photos):
    written, original = photos.parent / "images/x.jpg", (photos / "x.jpg").read_bytes()
    convert(photos, max_side=96)
    assert written.read_bytes() == original
    convert(photos, max_side=64)
    assert Image.open(written).height == 64


def test_a_digital_zoom_is_another_lens_but_its_absence_is_not(photos):
    for name, zoom in {"a": 1.5, "b": 0, "c": 1}.items():
        exif = Image.Exif()
        exif.get_ifd(ExifTags.IFD.Exif)[ExifTags.Base.DigitalZoomRatio] = zoom
        UPRIGHT.save(photos / f"{name}.jpg", exif=exif)
    zoomed, *others = (picture.device for picture in convert(photos))
    assert len(set(others)) == 1 and zoomed not in others


def test_a_place_needs_no_altitude(photos):
    exif = Image.Exif()
    exif.get_ifd(ExifTags.IFD.GPSInfo).update({1: "S", 2: (45, 30, 0), 3: "E", 4: (10, 15, 0)})
    UPRIGHT.save(photos / "a.jpg", exif=exif)
    assert convert(photos)[0].gps == (-45.5, 10.25, None)


def test_names_that_would_collide_get_a_picture_each(photos):
    for name in ("X.png", "a b.jpg", "a_b.jpg", "#1.jpg"):
        UPRIGHT.save(photos / name)
    names = {picture.name.casefold() for picture in convert(photos)}
    assert len(names) == len(list((photos.parent / "images").iterdir())) == 7
    assert not set("# ") & set("".join(names))


def test_a_damaged_photograph_is_left_out_with_a_warning(photos, caplog):
    (photos / "cut.jpg").write_bytes((photos / "x.jpg").read_bytes()[:900])
    (photos / "empty.heic").touch()
    assert [picture.original for picture in convert(photos)] == ["x.jpg", "y.jpg", "z.jpg"]
    assert "cut.jpg" in caplog.text
    assert "empty.heic" in caplog.text
