import os
import sys

import numpy as np
import pytest
from PIL import ExifTags, Image
from scipy.spatial import procrustes

from nerfcli.data.reading import read_capture
from nerfcli.geometry.lenses import Lens
from nerfcli.poses.photographs import write_masks, write_photographs
from nerfcli.poses.pictures import is_cropped_panorama, is_panorama, shows_two_circles
from nerfcli.poses.sources import find_source
from tests.poses.scenery import HEIGHT, WIDTH, orbit, panorama, photograph, write_video

TAG = b'<rdf:Description GPano:ProjectionType="equirectangular"/>'


@pytest.fixture
def pose(cli, tmp_path):
    pytest.importorskip("pycolmap")

    def posed(images, centres):
        """The capture, and how far its cameras miss `centres` as a share of their spread."""
        for index, image in enumerate(images):
            image.save(tmp_path / f"{index}.jpg", quality=95)
        out = tmp_path / (os.fsdecode(b"not utf-8 \xff") if sys.platform == "linux" else "out")
        status, output, errors = cli("poses", tmp_path, "--out", out)
        assert (status, f"{len(centres)} of {len(centres)} images posed" in output) == (0, True), errors
        capture = read_capture(out)
        return capture, procrustes(centres, capture.cameras.poses[:, :, 3].numpy())[2] ** 0.5

    return posed


def test_panoramas_without_a_tag_are_posed_as_panoramas(pose):
    centres = orbit(5, 200) * [0.2, 0.2, 0.1]
    capture, miss = pose(map(panorama, centres), centres)
    assert miss < 0.02 and (capture.cameras.lens == Lens.EQUIRECTANGULAR).all()


def test_two_zooms_without_tags_are_both_found_and_masks_keep_features_out(pose, tmp_path):
    centres, hidden = orbit(8, 100), np.zeros((HEIGHT, WIDTH), np.uint8)
    hidden[:, : WIDTH // 8] = 255
    for index in range(8):
        Image.fromarray(hidden).save(tmp_path / f"dynamic_mask_{index}.png")
    capture, miss = pose(photograph(centres, focals=(200, 300)), centres)
    assert miss < 0.02
    np.testing.assert_allclose(capture.cameras.intrinsics[:, 0] * WIDTH, [200, 300] * 4, rtol=0.05)
    np.testing.assert_array_equal(Image.open(capture.files[0].ignore_mask), 255 - hidden)
    points, frames = capture.points.observations.T
    assert capture.cameras.project(frames, capture.points.positions[points])[0][:, 0].min() > 1 / 8 - 4 / WIDTH


def test_a_fisheye_is_found_without_the_option(pose):
    centres = orbit(8, 100) * [0.5, 0.5, 0.8]
    capture, miss = pose(photograph(centres, focals=(125,), fisheye=True), centres)
    assert miss < 0.02 and (capture.cameras.lens == Lens.FISHEYE).all()
    np.testing.assert_allclose(capture.cameras.intrinsics[:, 0] * WIDTH, 125, rtol=0.03)


def test_two_circles_on_black_are_not_taken_for_a_panorama_nor_a_night_for_them(cli, tmp_path):
    y, x = np.mgrid[:192, :384]
    spheres = [np.asarray(panorama(centre)) for centre in orbit(4, 100) * 0.1]
    frames = [sphere * (np.hypot(x % 192 - 96, y - 96) < 96)[..., None] for sphere in spheres]
    status, _, errors = cli("poses", write_video(tmp_path / "a.mp4", frames), "--out", tmp_path / "out")
    assert (status, "not stitched" in errors) == (2, True)
    assert shows_two_circles(Image.fromarray(frames[0].swapaxes(0, 1)))
    assert not shows_two_circles(Image.fromarray(spheres[0] * (np.abs(y - 96) < 40)[..., None]))


def test_a_wide_photograph_is_no_panorama_unless_its_tag_says_so():
    wide, plain = photograph(orbit(1, 0))[0].crop((0, 0, 256, 128)), Image.new("RGB", (256, 128), "white")
    assert not is_panorama(wide) and not is_panorama(plain)
    assert is_panorama(plain, TAG) and is_panorama(plain, b"<GPano:ProjectionType>equirectangular</GPano:Proj")
    assert not is_cropped_panorama(plain, TAG) and is_cropped_panorama(plain.resize((256, 60)), TAG)


@pytest.mark.parametrize(
    ("photograph", "mask", "stored"),
    [
        ("images/{}.jpg", "masks/{}.jpg.png", True),
        ("images/{}.jpg", "masks/{}.png", False),
        ("{}.jpg", "{}_mask.png", True),
        ("{}.jpg", "{}.jpg.mask.png", False),
    ],
)
def test_a_mask_is_turned_and_reduced_with_its_photograph(tmp_path, photograph, mask, stored):
    upright = Image.new("L", (120, 160), 255)
    upright.paste(0, (0, 0, 30, 160))
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    for folder in ("images", "masks") * ("/" in mask):
        (tmp_path / folder).mkdir()
    for index in range(3):
        Image.new("RGB", (160, 120)).save(tmp_path / photograph.format(index), exif=exif)
    (upright.rotate(90, expand=True) if stored else upright).save(tmp_path / mask.format(1))
    source, out = find_source(tmp_path), tmp_path / "out"
    write_masks(source, write_photographs(source, out / "images", 80), out)
    np.testing.assert_array_equal(Image.open(out / "masks/1.jpg.png"), upright.resize((60, 80), Image.Resampling.BOX))
    assert np.asarray(Image.open(out / "masks/0.jpg.png")).all()
