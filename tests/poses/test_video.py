import numpy as np
import pytest
from PIL import Image

from nerfcli import limits
from nerfcli.data.colors import BT2020, Encoding
from nerfcli.errors import UserError
from nerfcli.poses.frames import Clip, write_frames
from nerfcli.poses.settings import PoseSettings
from nerfcli.poses.video import open_video
from tests.poses.scenery import as_hdr, ffmpeg, hlg_signal, mottle, pq_signal, write_video

PATCHES = np.array([[40, 40, 40], [118, 118, 118], [180, 60, 50], [60, 160, 70], [50, 70, 180], [185, 150, 120]])


def first_frame(path, max_side=None):
    (frame,) = open_video(path).frames([0], max_side)
    return frame


def patches(colors):
    return np.repeat(np.repeat(colors[None], 32, axis=0), 32, axis=1)


def panning(count):
    wall = mottle((48, 64 + 2 * count)).astype(np.uint8)
    return [np.dstack([wall[:, 2 * index : 2 * index + 64]] * 3) for index in range(count)]


@pytest.mark.parametrize(("transfer", "signal"), [("arib-std-b67", hlg_signal), ("smpte2084", pq_signal)])
def test_ten_bit_hdr_comes_out_as_the_srgb_that_it_shows(tmp_path, transfer, signal):
    red, green, blue = np.moveaxis(patches(as_hdr(PATCHES, signal)), -1, 0)
    luma = 0.2627 * red + 0.6780 * green + 0.0593 * blue
    chroma = [512 + 896 * plane[::2, ::2] for plane in ((blue - luma) / 1.8814, (red - luma) / 1.4746)]
    planes = b"".join(np.rint(plane).astype("<u2").tobytes() for plane in (64 + 876 * luma, *chroma))
    tags = f"setparams=range=tv:colorspace=bt2020nc:color_primaries=bt2020:color_trc={transfer}"
    raw = ["-f", "rawvideo", "-pix_fmt", "yuv420p10le", "-s", "192x32", "-i", "-"]
    ffmpeg(
        *raw, "-vf", tags, "-c:v", "libx265", "-x265-params", "lossless=1:log-level=0", tmp_path / "a.mov", feed=planes
    )
    frame = first_frame(tmp_path / "a.mov")
    assert frame.dtype == np.uint8
    np.testing.assert_allclose(frame[16, 16::32], PATCHES, atol=3)


def test_highlights_above_white_stay_apart():
    nits = np.array([100.0, 203, 400, 1000])[:, None].repeat(3, 1)
    grey = Encoding("pq", BT2020).to_srgb(np.rint(65535 * pq_signal(nits)).astype(np.uint16))[:, 0].astype(int)
    assert grey[1] > 215
    assert (np.diff(grey) > 5).all()


@pytest.mark.parametrize(("matrix", "span"), [("bt709", "tv"), ("smpte170m", "pc")])
def test_an_ordinary_video_keeps_its_colours(tmp_path, matrix, span):
    encoding = f"scale=out_color_matrix={matrix}:out_range={span}"
    path = write_video(tmp_path / "a.mp4", [patches(PATCHES).astype(np.uint8)], "-vf", encoding)
    np.testing.assert_allclose(first_frame(path)[16, 16::32], PATCHES, atol=3)


@pytest.mark.parametrize(("size", "matrix"), [("1280:720", "bt709"), ("720:1280", "bt709"), ("720:576", "bt601")])
def test_an_untagged_video_is_bt709_if_it_is_hd(tmp_path, size, matrix):
    encoding = f"scale={size}:out_color_matrix={matrix},format=yuv420p,setparams=colorspace=unknown"
    frame = first_frame(write_video(tmp_path / "a.mp4", [patches(PATCHES).astype(np.uint8)], "-vf", encoding), 192)
    np.testing.assert_allclose(frame[9, frame.shape[1] * np.arange(1, 12, 2) // 12], PATCHES, atol=3)


@pytest.mark.parametrize("turns", [1, 2, 3])
def test_a_rotation_tag_is_applied(tmp_path, turns):
    stored = write_video(tmp_path / "stored.mp4", panning(1))
    ffmpeg("-display_rotation", 90 * turns, "-i", stored, "-c", "copy", tmp_path / "tagged.mov")
    expected = np.rot90(first_frame(stored), turns).astype(int)
    np.testing.assert_allclose(first_frame(tmp_path / "tagged.mov"), expected, atol=1)


def test_pixels_are_made_square_and_frames_are_reduced_but_never_enlarged(tmp_path):
    path = write_video(tmp_path / "a.mp4", panning(1), "-vf", "setsar=3/2")
    assert [first_frame(path, side).shape[:2] for side in (None, 48, 1000)] == [(48, 96), (24, 48), (48, 96)]


def test_each_picture_is_the_frame_that_it_is_named_after(tmp_path):
    frames = panning(300)
    path = write_video(tmp_path / "-my: clip's %d.mp4", frames)
    pictures = write_frames([Clip(path)], tmp_path / "images", PoseSettings(frames=150))
    assert len(pictures) == 150
    for picture in pictures:
        written = np.asarray(Image.open(tmp_path / "images" / picture.name), float)
        assert np.abs(written - frames[int(picture.name[6:11])]).mean() < 4


def test_a_video_whose_frame_rate_varies_is_not_taken_for_a_damaged_one(tmp_path, caplog):
    slowing = ["-vf", "setpts='if(lt(N,30),N,4*N-90)'", "-fps_mode", "passthrough"]
    pictures = write_frames(
        [Clip(write_video(tmp_path / "a.mp4", panning(60), *slowing))], tmp_path, PoseSettings(frames=99)
    )
    assert len(pictures) == 60
    assert "cut short" not in caplog.text


def test_more_frames_are_taken_only_beside_those_that_were_lost(tmp_path):
    clip = Clip(write_video(tmp_path / "a.mp4", panning(40)))
    pictures = clip.write([0, 9, 18, 27, 28, 39], tmp_path, None)
    more = clip.between({pictures[index].name for index in (0, 1, 4, 5)})
    assert len(more) == 2 and 12 <= more[0] <= 15 and 21 <= more[1] <= 24


def test_a_stream_for_each_lens_of_a_360_camera_is_refused(tmp_path):
    lens = write_video(tmp_path / "lens.mp4", panning(3), "-vf", "scale=64:64")
    ffmpeg("-i", lens, "-i", lens, "-map", 0, "-map", 1, "-c", "copy", tmp_path / "renamed.mp4")
    assert open_video(lens).rate == 30
    with pytest.raises(UserError, match="not stitched"):
        open_video(tmp_path / "renamed.mp4")


def test_a_video_from_a_tripod_is_refused(tmp_path):
    with pytest.raises(UserError, match="hardly changes"):
        Clip(write_video(tmp_path / "a.mp4", panning(1) * 30))


def test_a_file_that_is_no_video_is_refused_by_name(tmp_path):
    whole = write_video(tmp_path / "whole.mp4", panning(9))
    (tmp_path / "cut.mp4").write_bytes(whole.read_bytes()[:2000])
    (tmp_path / "empty.mp4").touch()
    (tmp_path / "list.mp4").write_text("ffconcat version 1.0\nfile whole.mp4\n")
    ffmpeg("-f", "lavfi", "-i", "sine=duration=0.1", tmp_path / "sound.mp4")
    for name in ("cut", "empty", "list", "sound"):
        with pytest.raises(UserError, match=f"{name}.mp4 cannot be read as a video"):
            open_video(tmp_path / f"{name}.mp4")


def test_too_long_a_video_is_refused_before_it_is_decoded(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "FRAMES", 20)
    with pytest.raises(UserError, match="limit of 20 frames"):
        open_video(write_video(tmp_path / "a.mp4", panning(30)))
