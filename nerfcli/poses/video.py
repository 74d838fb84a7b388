"""Decoding a video with ffmpeg, which also turns it upright."""

import re
import subprocess
import tempfile
from collections.abc import Generator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from imageio_ffmpeg import get_ffmpeg_exe

from nerfcli import limits
from nerfcli.data.colors import BT709, BT2020, P3, SRGB, Encoding, Transfer
from nerfcli.errors import UserError
from nerfcli.poses.sources import unstitched

Frames = Generator[np.ndarray, None, None]

_TRANSFERS: dict[str, Transfer] = {"arib-std-b67": "hlg", "smpte2084": "pq"}
_PRIMARIES = {"bt2020": BT2020, "smpte431": P3, "smpte432": P3}
# Containers only: a playlist under a video's name would have ffmpeg open whatever it lists.
_CONTAINERS = "mov,matroska,avi,mpegts,mpeg,asf"
_DEINTERLACE = "yadif=deint=interlaced"
_PREVIEW_SIDE = 640
_USUAL_RATE = 30


@dataclass(frozen=True)
class Video:
    path: Path
    encoding: Encoding
    matrix: str
    """From luma and chroma to RGB, by ffmpeg's name."""
    rate: float
    """Frames a second."""
    expected_frames: int | None

    def previews(self) -> Frames:
        """Every frame, small and grey."""
        return self._decode([_DEINTERLACE, _resize(_PREVIEW_SIDE, "area")], "gray")

    def frames(self, numbers: Sequence[int], max_side: int | None) -> Frames:
        """The frames with these ascending numbers, as 8-bit sRGB."""
        resize = f"{_resize(max_side, 'bicubic+accurate_rnd')}:in_color_matrix={self.matrix}"
        filters = [_DEINTERLACE, f"select='{_is_one_of(numbers)}'", resize]
        is_srgb = self.encoding == SRGB
        for frame in self._decode(filters, "rgb24" if is_srgb else "rgb48be", len(numbers)):
            yield frame if is_srgb else self.encoding.to_srgb(frame)

    def _decode(self, filters: list[str], pixels: str, count: int = limits.FRAMES + 1) -> Frames:
        with tempfile.TemporaryDirectory() as scratch, Path(scratch, "messages").open("w+b") as messages:
            # From a file, since a list of many frames is longer than a command may be.
            script = Path(scratch, "filters")
            script.write_text(",".join(filters), encoding="ascii")
            command = [*_reading(self.path), "-v", "error", "-/filter:v", str(script), "-fps_mode", "passthrough"]
            command += ["-frames:v", str(count), "-pix_fmt", pixels, "-c:v", "pgm" if pixels == "gray" else "ppm"]
            with subprocess.Popen([*command, "-f", "image2pipe", "-"], stdout=subprocess.PIPE, stderr=messages) as tool:
                assert tool.stdout
                try:
                    while tool.stdout.readline():
                        width, height = map(int, tool.stdout.readline().split())
                        kind = np.dtype(np.uint8 if int(tool.stdout.readline()) < 256 else ">u2")
                        shape = (height, width) if pixels == "gray" else (height, width, 3)
                        yield np.frombuffer(tool.stdout.read(int(np.prod(shape)) * kind.itemsize), kind).reshape(shape)
                    tool.wait()
                finally:
                    tool.kill()
            if tool.returncode:
                messages.seek(0)
                raise _unreadable(self.path, messages.read().decode(errors="replace"))


def open_video(path: Path) -> Video:
    command = [*_reading(path), "-vf", "showinfo", "-frames:v", "1", "-f", "null", "-"]
    asked = subprocess.run(command, capture_output=True, encoding="utf-8", errors="replace", check=False)
    # Anchored, because the same output quotes the file's name and its tags.
    about = "\n".join(re.findall(r"^\[Parsed_showinfo.*", asked.stderr, re.MULTILINE))
    colors = re.search(r"color_space:(\S+) color_primaries:(\S+) color_trc:(\S+)", about)
    size = re.search(r" s:(\d+)x(\d+)", about)
    if asked.returncode or not colors or not size:
        raise _unreadable(path, asked.stderr)
    streams = re.findall(r"^  Stream #0.*: Video: .*", asked.stderr.partition("\nOutput #0")[0], re.MULTILINE)
    if size[1] == size[2] and sum(f" {size[1]}x{size[2]}" in stream for stream in streams) > 1:
        raise unstitched(path)  # a square stream for each lens
    encoding = Encoding(_TRANSFERS.get(colors[3], "srgb"), _PRIMARIES.get(colors[2], BT709))
    matrix = _likely_matrix(encoding, int(size[1]), int(size[2])) if colors[1] in ("unknown", "reserved") else "auto"
    # The average, which the rate that filters are told is not when it varies.
    stated_rate = re.search(r", (\d+(?:\.\d+)?) fps", "\n".join(streams))
    rate = float(stated_rate[1]) if stated_rate else 0
    duration = re.search(r"^  Duration: (\d+):(\d+):([\d.]+)", asked.stderr, re.MULTILINE)
    seconds = 3600 * int(duration[1]) + 60 * int(duration[2]) + float(duration[3]) if duration else 0
    require_few_enough_frames(path, round(rate * seconds))
    return Video(path, encoding, matrix, rate or _USUAL_RATE, round(rate * seconds) or None)


def _likely_matrix(encoding: Encoding, *size: int) -> str:
    """For a video that names none. Players take HD for BT.709, but ffmpeg would take everything for BT.601."""
    if encoding.primaries == BT2020:
        return "bt2020"
    return "bt709" if max(size) >= 1280 or min(size) > 576 else "bt601"


def require_few_enough_frames(path: Path, frames: int) -> None:
    if frames > limits.FRAMES:
        raise UserError(f"{path} is past the limit of {limits.FRAMES:,} frames. Cut out the part that shows the scene.")


def _reading(path: Path) -> list[str]:
    only_this_file = ["-protocol_whitelist", "file", "-format_whitelist", _CONTAINERS]
    source = ["-max_pixels", str(limits.IMAGE_PIXELS), "-i", f"file:{path}", "-map", "0:V:0"]
    return [get_ffmpeg_exe(), "-nostdin", "-hide_banner", *only_this_file, *source]


def _resize(max_side: int | None, method: str) -> str:
    """To square pixels, and never larger."""
    factor = f"min(1,{max_side}/max(iw*sar,ih))" if max_side else "1"
    return f"scale=w='max(1,round(iw*sar*{factor}))':h='max(1,round(ih*{factor}))':flags={method}+full_chroma_int"


def _is_one_of(numbers: Sequence[int]) -> str:
    """A binary search, because ffmpeg limits how deep an expression may be."""
    if len(numbers) == 1:
        return f"eq(n,{numbers[0]})"
    half = len(numbers) // 2
    return f"if(lt(n,{numbers[half]}),{_is_one_of(numbers[:half])},{_is_one_of(numbers[half:])})"


def _unreadable(path: Path, messages: str) -> UserError:
    last = (messages.strip().splitlines() or ["no picture in it"])[-1]
    return UserError(
        f"{path} cannot be read as a video ({last:.200}). If it was cut short, copy it from the camera again."
    )
