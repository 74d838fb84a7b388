import numpy as np
import pytest
from PIL import Image

from nerfcli.config import DataConfig
from nerfcli.data.reading import read_capture
from nerfcli.errors import UserError
from tests.data.formats.captures import NAMES, SIZE, default_frames, json_capture, save_colmap, save_llff, save_pictures

SPELLINGS = ["{}.png", "{}.jpg", "{}.png.png", "{}.png.mask.png", "{}.mask.png", "{}_mask.PNG", "mask_{}.png"]


def with_masks(folder, pattern, poses=save_colmap):
    save_pictures(folder / "images")
    poses(folder)
    save_pictures(folder, [pattern.format(name[:2]) for name in NAMES])
    return [folder / pattern.format(name[:2]) for name in NAMES]


def ignored(folder, **options):
    return [files.ignore_mask for files in read_capture(folder, DataConfig(**options)).files]


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_masks_are_found_however_a_program_names_them(tmp_path, spelling):
    masks = with_masks(tmp_path, f"people/{spelling}")
    assert ignored(tmp_path) == [None] * 10
    assert ignored(tmp_path, ignore_masks="people") == masks


@pytest.mark.parametrize("poses", [save_colmap, save_llff, json_capture])
@pytest.mark.parametrize(
    "pattern", ["masks/{}.png", "Mask/{}.jpg", "images/{}_mask.png", "images/.mask/{}.png.mask.png"]
)
def test_masks_in_a_usual_place_need_no_option_in_any_format(tmp_path, caplog, poses, pattern):
    caplog.set_level("INFO", "nerfcli")
    assert with_masks(tmp_path, pattern, poses) == ignored(tmp_path)
    assert "--data.empty-masks" in caplog.text
    assert ignored(tmp_path, ignore_masks="none") == [None] * 10


@pytest.mark.parametrize("option", ["ignore_masks", "empty_masks"])
def test_a_photograph_is_never_its_own_mask(tmp_path, option):
    with_masks(tmp_path, "images_2/{}.png")
    for folder in "images", "images_2":
        with pytest.raises(UserError, match=r"call it .*00_mask\.png"):
            read_capture(tmp_path, DataConfig(**{option: folder}))
    masks = with_masks(tmp_path, "images/{}_mask.png")
    frames = read_capture(tmp_path, DataConfig(**{option: "images"})).files
    assert [files.ignore_mask or files.empty_mask for files in frames] == masks


def test_a_mask_path_that_names_the_photograph_is_refused(tmp_path):
    with pytest.raises(UserError, match="the photograph itself"):
        read_capture(json_capture(tmp_path, [frame | {"mask_path": frame["file_path"]} for frame in default_frames()]))


def test_masks_that_cannot_be_paired_or_may_repeat_the_alpha_get_a_notice(tmp_path, caplog):
    caplog.set_level("INFO", "nerfcli")
    with_masks(tmp_path, "masks/other{}.png")
    assert ignored(tmp_path) == [None] * 10
    assert "masks is unused, as no mask" in caplog.text
    with_masks(tmp_path, "masks/{}.png")
    Image.fromarray(np.zeros((*SIZE[::-1], 4), np.uint8)).save(tmp_path / "images/00.png")
    assert ignored(tmp_path) == [None] * 10
    assert "the images have alpha" in caplog.text
