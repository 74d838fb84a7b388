"""Frames into an MP4, a GIF or a folder. Nothing takes the output's name until every frame is there."""

import re
import shlex
import subprocess
import tempfile
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Literal

import imageio_ffmpeg
import numpy as np
from PIL import Image

from nerfcli import limits
from nerfcli.errors import NerfError, UserError, log
from nerfcli.files import partial_folder, replacing, require_ours, require_replaceable, require_writable
from nerfcli.signature import SIGNATURE, sign_png

VideoFormat = Literal["mp4", "gif", "folder"]
GIF_SIDE = 480
GIF_FPS = 50.0  # browsers slow down a GIF that is any faster

_FRAME = re.compile(r"render_\d{5}\.png")
_ENCODERS = {
    # Browsers need H.264 with 4:2:0 chroma, start sooner with the index first, and guess the colours unless told.
    # The tags are set on the frames, because ffmpeg 7 takes them from there and drops the encoder's own options.
    "mp4": "-vf scale=out_color_matrix=bt709:flags=accurate_rnd,format=yuv420p,"
    "setparams=range=tv:colorspace=bt709:color_primaries=bt709:color_trc=iec61966-2-1 "
    f"-c:v libx264 -crf 17 -metadata:s:v handler_name='{SIGNATURE}' -movflags +faststart+write_colr -f mp4",
    "gif": "-vf split[a][b];[a]palettegen[p];[b][p]paletteuse=dither=bayer:bayer_scale=4 -loop 0 -f gif",
}


def video_format(out: Path) -> VideoFormat:
    """What `out` asks for, once it is known that it can be written."""
    suffix = out.suffix.lower()
    if suffix in (".mp4", ".gif"):
        require_writable(out)
        return "mp4" if suffix == ".mp4" else "gif"
    if suffix[1:2].isalpha() and not out.is_dir():
        raise UserError(f"--out ends in {out.suffix}, but must end in .mp4 or .gif, or be a folder for the frames.")
    require_writable(out / "render_00000.png")
    for earlier in _frames_in(out):
        require_replaceable(earlier)
        require_ours(earlier)
    return "folder"


def fitting_size(kind: VideoFormat, size: tuple[int, int]) -> tuple[int, int | None]:
    """The resolution when none is asked for. A GIF compresses so badly that it is kept small."""
    return (max(1, size[0] * GIF_SIDE // max(size)), None) if kind == "gif" and max(size) > GIF_SIDE else size


def playable_fps(kind: VideoFormat, fps: float) -> float:
    return min(max(fps, 0.1), GIF_FPS if kind == "gif" else 240)


def encodable_size(kind: VideoFormat, size: tuple[int, int], frames: int) -> tuple[int, int]:
    """`size`, made even for an MP4, since 4:2:0 chroma has one sample for two pixels each way."""
    width, height = size
    if kind == "mp4" and max(size) > limits.MP4_SIDE:
        raise UserError(
            f"An MP4 may have at most {limits.MP4_SIDE:,} pixels on a side, and this one has {width}x{height}. "
            "Lower --resolution, or give a folder as --out."
        )
    if kind == "gif" and width * height * frames > limits.GIF_PIXELS:
        raise UserError(
            f"A GIF may have at most {limits.GIF_PIXELS:,} pixels over all its frames. "
            "Lower --resolution or --frames, or write an MP4."
        )
    even = width + width % 2, height + height % 2
    if kind != "mp4" or even == size:
        return size
    log.info(f"Browsers play an MP4 only if its sides are even, so {width}x{height} becomes {even[0]}x{even[1]}.")
    return even


def write_frames(out: Path, kind: VideoFormat, frames: Iterable[np.ndarray], size: tuple[int, int], fps: float) -> None:
    """frames: uint8 [H, W, 3]."""
    if kind == "folder":
        _write_folder(out, frames)
    else:
        with replacing(out) as partial:
            _encode(partial, _ENCODERS[kind], frames, size, fps)


def _write_folder(out: Path, frames: Iterable[np.ndarray]) -> None:
    """The frames of an earlier video are replaced, and every other file stays."""
    target = out
    try:
        with partial_folder(out) as staging:
            names = set()
            for number, frame in enumerate(frames):
                target = out / f"render_{number:05}.png"
                Image.fromarray(frame).save(Path(staging, target.name), compress_level=3)
                sign_png(Path(staging, target.name))
                names.add(target.name)
            surplus = [path for path in _frames_in(out) if _FRAME.fullmatch(path.name) and path.name not in names]
            for target in (out / name for name in sorted(names)):
                Path(staging, target.name).replace(target)
        for target in surplus:
            target.unlink()
    except OSError as error:
        raise NerfError(f"Could not write {target}: {error.strerror or error}.") from error


def _frames_in(folder: Path) -> list[Path]:
    """All that a video's frames could replace, or that would be deleted as the rest of a longer video."""
    return sorted(path for path in folder.glob("*") if _FRAME.fullmatch(path.name.lower()))


def _encode(path: Path, encoder: str, frames: Iterable[np.ndarray], size: tuple[int, int], fps: float) -> None:
    try:
        ffmpeg = imageio_ffmpeg.get_ffmpeg_exe()
    except RuntimeError as error:
        raise NerfError("ffmpeg was not found. Install it, or give a folder as --out.") from error
    source = f"-f rawvideo -pix_fmt rgb24 -s {size[0]}x{size[1]} -r {fps:.6f} -i -"
    # Without "file:", ffmpeg takes a name with a colon for a protocol.
    command = [ffmpeg, "-y", "-v", "error", *source.split(), *shlex.split(encoder), f"file:{path.absolute()}"]
    with tempfile.TemporaryFile() as complaints:
        process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=complaints, stderr=complaints)
        assert process.stdin
        try:
            with suppress(BrokenPipeError):  # ffmpeg has stopped, and its complaint says why
                for frame in frames:
                    process.stdin.write(frame.tobytes())
        except BaseException:
            process.kill()
            raise
        finally:
            process.communicate()
        complaints.seek(0)
        # Some versions report a full disk and still exit with 0.
        if (complaint := complaints.read(400).decode(errors="replace").strip()) or process.returncode:
            raise OSError(f"ffmpeg stopped: {complaint or process.returncode}")
