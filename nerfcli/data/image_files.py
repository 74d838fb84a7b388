"""Opening and decoding picture, mask and depth files."""

import re
import struct
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO, NamedTuple

import numpy as np
from PIL import ExifTags, Image, UnidentifiedImageError

from nerfcli import limits
from nerfcli.data.colors import ADOBE_RGB, SRGB, Encoding, Profile, decode_srgb, read_profile, stated_encoding
from nerfcli.errors import UserError

Image.MAX_IMAGE_PIXELS = None  # Pillow's own limit is below ours, and warns about large panoramas

DEEP_MODES = ("I", "I;16", "I;16L", "I;16B", "I;16N", "F")  # one channel of more than 8 bits
MAX_LABELS = 32  # a mask whose values are all below this numbers its objects, rather than painting them white
UNDOING = {6: 8, 8: 6}  # EXIF's two quarter turns; every other orientation undoes itself
_FFMPEG_READS = {"AVIF": "mov", "PNG": "png_pipe", "TIFF": "tiff_pipe"}


class Header(NamedTuple):
    width: int  # as programs open it: upright if it `opens_upright`, and otherwise as stored
    height: int
    has_alpha: bool
    orientation: int  # EXIF's: 1 is stored upright, and 5 to 8 swap width and height
    opens_upright: bool = False  # the decoders of TIFF and HEIC turn the pixels themselves


@contextmanager
def _decoding(path: Path) -> Iterator[None]:
    try:
        yield
    except (UserError, MemoryError):
        raise
    except Exception as error:  # decoders report damage with many types of exception
        unknown = isinstance(error, UnidentifiedImageError)
        cause = "it is not an image of a known type" if unknown else getattr(error, "strerror", None) or error
        raise UserError(f"Cannot read {path}: {cause}. Replace the file, or remove its frame.") from error


def _require_within_limit(path: Path, width: int, height: int) -> None:
    if width * height > limits.IMAGE_PIXELS:
        raise UserError(f"{path} is {width}x{height}, past the limit of {limits.IMAGE_PIXELS:,} pixels. Shrink it.")


def _open(file: BinaryIO) -> Image.Image:
    try:
        return Image.open(file)
    except UnidentifiedImageError:  # perhaps a phone's HEIC, whatever its suffix says
        import pillow_heif

        pillow_heif.register_heif_opener()
        return Image.open(file)


@contextmanager
def opened(path: Path) -> Iterator[Image.Image]:
    # Given a name, Pillow would map a TIFF into memory, and scramble one that its tag turns.
    with _decoding(path), path.open("rb") as file, _open(file) as image:
        if image.format == "EPS":
            raise UnidentifiedImageError  # decoding it would run it as a program
        _require_within_limit(path, *image.size)
        yield image


def _is_exr(path: Path) -> bool:
    return path.suffix.lower() == ".exr"


def read_header(path: Path) -> Header:
    """Decodes no pixels."""
    if _is_exr(path):
        import OpenEXR

        with _decoding(path):
            header = OpenEXR.File(str(path), header_only=True).header()
            width, height = (int(high) - int(low) + 1 for low, high in zip(*header["dataWindow"], strict=True))
            _require_within_limit(path, width, height)
            return Header(width, height, any(channel.name == "A" for channel in header["channels"]), 1)
    with opened(path) as image:
        return _header(image, path)


def _header(image: Image.Image, path: Path) -> Header:
    if image.format == "HEIF":  # a box turns it, and the tag only repeats that
        box = re.search(rb"\0\0\0\x09irot([\0-\3])", path.read_bytes())
        tag = image.info.get("original_orientation")
        orientation = 1 if not box else tag if tag in (5, 7) else (1, 8, 3, 6)[ord(box[1])]
    else:
        orientation = _tags(image).get(ExifTags.Base.Orientation, 1)
    orientation = int(orientation) if orientation in range(1, 9) else 1
    return Header(
        *image.size, image.has_transparency_data, orientation, orientation > 1 and image.format in ("HEIF", "TIFF")
    )


def _tags(image: Image.Image) -> Image.Exif:
    try:
        # The base class reads only what opening found. A PNG's own method would decode the picture to look further.
        return Image.Image.getexif(image)
    except (SyntaxError, struct.error):  # editors often damage the tags of a sound picture
        return Image.Exif()


def turned(values: np.ndarray, orientation: int) -> np.ndarray:
    """[H, W, ...] as a viewer shows it, given its EXIF orientation."""
    if orientation in (3, 4, 6, 7):
        values = values[::-1]
    if orientation in (2, 3, 7, 8):
        values = values[:, ::-1]
    return values.swapaxes(0, 1) if orientation >= 5 else values


def _exr_channels(path: Path) -> tuple[dict[str, np.ndarray], Encoding]:
    import OpenEXR

    read_header(path)
    with _decoding(path):
        file = OpenEXR.File(str(path), separate_channels=True)
        if not file.channels():
            raise ValueError("its pixels are damaged")
        encoding = stated_encoding(1, tuple(file.header().get("chromaticities", ())))
        return {name: channel.pixels.astype(np.float32) for name, channel in file.channels().items()}, encoding


def _pick(path: Path, channels: dict[str, np.ndarray], *choices: str) -> np.ndarray:
    for name in choices:
        if name in channels:
            return channels[name]
    if len(channels) > 1:
        raise UserError(f"{path} has no channel {choices[0]}, only {', '.join(channels):.80}. Save it with one.")
    return next(iter(channels.values()))


def _to_bytes(shares: np.ndarray) -> np.ndarray:
    return np.rint(np.nan_to_num(shares).clip(0, 1) * 255).astype(np.uint8)


def _exr_color(path: Path) -> np.ndarray:
    """OpenEXR holds linear light, multiplied by alpha."""
    channels, encoding = _exr_channels(path)
    light = np.stack([_pick(path, channels, name, "Y") for name in "RGB"], -1)
    if "A" in channels:
        light /= channels["A"].clip(1e-6, 1)[..., None]
    color = encoding.light_to_srgb(np.nan_to_num(light).clip(0, 1e6))
    return np.dstack([color, _to_bytes(channels["A"])]) if "A" in channels else color


def read_color(path: Path, upright: bool = False, shrink: int = 1) -> Image.Image:
    """A photograph in 8-bit sRGB, as RGB or RGBA, and as stored unless it is wanted `upright`.

    It is not an array, because copying it into one takes a quarter as long again as decoding. An opaque one of 8 bits
    comes `shrink` times smaller: applying a profile first would take four times as long as decoding.
    """
    if _is_exr(path):
        return Image.fromarray(_exr_color(path))
    with opened(path) as image:
        return decoded(image, path, upright, shrink)


def decoded(image: Image.Image, path: Path, upright: bool, shrink: int = 1) -> Image.Image:
    """`read_color`, of a file that is `opened`. Every photograph passes through here, and no mask or depth image."""
    header, space = _header(image, path), _color_space(image, path)
    color = numbers = _numbers(image)
    if shrink > 1 and image.mode == "RGB" == numbers.mode and not space.needs_depth:
        color = numbers = numbers.reduce(shrink)
    if space != SRGB:
        signal = _deep_signal(image, path, header) if space.needs_depth else None
        if signal is None and isinstance(space, Profile):
            color = space.apply(image if image.mode == "CMYK" else numbers)
        else:
            color = Image.fromarray(space.to_srgb(np.asarray(numbers)[..., :3] if signal is None else signal))
        if numbers.mode == "RGBA":
            color.putalpha(numbers.getchannel("A"))
    if header.orientation == 1 or upright == header.opens_upright:
        return color
    turn = header.orientation if upright else UNDOING.get(header.orientation, header.orientation)
    return Image.fromarray(turned(np.asarray(color), turn))


def _numbers(image: Image.Image) -> Image.Image:
    """The file's own numbers, as 8-bit RGB or RGBA."""
    if image.mode in DEEP_MODES:  # Pillow's conversion would clip these at 255
        values = np.asarray(image)
        grey = _to_bytes(values / np.float32(1 if image.mode == "F" else 65535))
        alpha = [_to_bytes(values != image.info["transparency"])] if image.has_transparency_data else []
        return Image.fromarray(np.dstack([grey, grey, grey, *alpha]))
    mode = "RGBA" if image.has_transparency_data else "RGB"
    image.load()
    return image if image.mode == mode else image.convert(mode)


def _color_space(image: Image.Image, path: Path) -> Encoding | Profile:
    """What a file's numbers mean. The order is that of the PNG standard, and a profile of HDR is never relied on."""
    info = image.info
    if image.format == "PNG":
        with path.open("rb") as file:  # Pillow passes over this chunk
            if chunk := re.search(b"\0\0\0\4cICP(..)", file.read(1 << 16).partition(b"IDAT")[0], re.DOTALL):
                return Encoding.from_code_points(*chunk[1])
    if image.format == "AVIF":  # and over this box, which libheif finds even without a decoder for the pixels
        import pillow_heif

        info = info | pillow_heif.open_heif(path).info
    nclx = info.get("nclx_profile")
    coded = nclx and Encoding.from_code_points(nclx["color_primaries"], nclx["transfer_characteristics"])
    if isinstance(profile := info.get("icc_profile"), bytes) and not (coded and coded.is_hdr):
        return read_profile(profile, image.mode) or SRGB
    if coded or "srgb" in info:
        return coded or SRGB
    if _says_adobe_rgb(image):
        return ADOBE_RGB
    white_first = info.get("chromaticity", ())
    return stated_encoding(1 / info["gamma"] if info.get("gamma") else "srgb", white_first[2:] + white_first[:2])


def _says_adobe_rgb(image: Image.Image) -> bool:
    """A camera that is set to Adobe RGB embeds no profile, but marks an "option file" of the DCF standard."""
    if b"R03\0" not in image.info.get("exif", b""):
        return False
    details = _tags(image).get_ifd(ExifTags.IFD.Exif)
    return details.get(ExifTags.Base.ColorSpace) == 0xFFFF and ExifTags.IFD.Interop in details


def _deep_signal(image: Image.Image, path: Path, header: Header) -> np.ndarray | None:
    """uint16 [H, W, 3], decoded again because Pillow keeps only 8 bits. None where no more are to be had."""
    if image.format == "HEIF" and image.info["bit_depth"] > 8:
        import pillow_heif

        signal = np.atleast_3d(np.asarray(pillow_heif.open_heif(path, convert_hdr_to_8bit=False)))
        return signal[..., :3] if signal.shape[2] > 2 else signal[..., [0, 0, 0]]
    if image.format not in _FFMPEG_READS:
        return None
    from imageio_ffmpeg import get_ffmpeg_exe

    command = [get_ffmpeg_exe(), "-nostdin", "-f", _FFMPEG_READS[image.format], "-i", f"file:{path}", "-frames:v", "1"]
    command += ["-sws_flags", "accurate_rnd+full_chroma_int", "-pix_fmt", "rgb48be", "-c:v", "ppm", "-f", "image2pipe"]
    tool = subprocess.run([*command, "-"], capture_output=True, check=False)
    if tool.returncode:
        return None
    _, size, _, pixels = tool.stdout.split(b"\n", 3)
    signal = np.frombuffer(pixels, ">u2").reshape(*map(int, size.split()[::-1]), 3)
    # Which files ffmpeg turns upright depends on its version, so Pillow's pixels decide.
    known = np.asarray(_numbers(image))[..., :3]
    ways = (turned(signal, turn) for turn in (1, header.orientation, UNDOING.get(header.orientation, 1)))
    alike = [way for way in ways if way.shape == known.shape]
    return min(alike, key=lambda way: np.abs(way[::4, ::4] / 257 - known[::4, ::4]).mean(), default=None)


def read_grey(path: Path) -> np.ndarray:
    """[H, W] in the file's own range. What is transparent counts as black."""
    if _is_exr(path):
        return _exr_color(path)[..., 0]
    with opened(path) as image:
        if image.mode in DEEP_MODES:
            return np.asarray(image) * (255 if image.mode == "F" else 1)
        if image.has_transparency_data:
            return np.asarray(image.convert("RGBA").convert("LA").convert("La"))[..., 0]
        return np.asarray(image.convert("L"))


def read_mask(path: Path) -> np.ndarray:
    """bool [H, W]: what is not black. The cut is at half of the brightest value, which JPEG's noise never reaches."""
    grey = read_grey(path)
    brightest = grey.max()
    return grey > (brightest // 2 if brightest >= MAX_LABELS else 0)


def read_alpha(path: Path) -> np.ndarray:
    """uint8 [H, W] from one of instant-ngp's files of alpha, whose red is encoded as sRGB."""
    light = (255 * decode_srgb(np.arange(256) / 255) + 1e-6).astype(np.uint8)
    if _is_exr(path):
        return light[read_grey(path)]
    with opened(path) as image:
        return light[np.asarray(_numbers(image))[..., 0]]


def _packed(path: Path, dtype: str, aspect: float) -> np.ndarray:
    """[H, W] from Record3D's rows of numbers in LZFSE. No size is stated, so it is the one nearest to `aspect`."""
    import lzfse

    with _decoding(path):
        if (size := path.stat().st_size) > limits.PACKED_BYTES:
            raise ValueError(f"its {size:,} bytes are past the limit of {limits.PACKED_BYTES:,}")
        if not ((data := path.read_bytes()).startswith(b"bvx") and data.endswith(b"bvx$")):
            raise ValueError("it is cut short, or not packed with LZFSE")
        try:
            values = np.frombuffer(lzfse.decompress(data), dtype)
        except (lzfse.error, MemoryError):  # the decoder meets damage by asking for ever more room
            raise ValueError("it is damaged") from None
        heights = (height for height in range(1, 1 << 13) if len(values) % height == 0)
        return values.reshape(min(heights, key=lambda height: abs(len(values) / height**2 - aspect)), -1)


def read_confidence(path: Path, aspect: float) -> np.ndarray:
    """bool [H, W]: where ARKit's confidence in the depth is not low. aspect: the photograph's width over its height."""
    return (_packed(path, "u1", aspect) if path.suffix.lower() == ".conf" else read_grey(path)) > 0


def read_depth(path: Path, aspect: float = 1) -> np.ndarray:
    """float32 [H, W], in the file's own steps. 0 is unknown."""
    if path.suffix.lower() == ".depth":
        values = _packed(path, "<f4", aspect)
    elif path.suffix.lower() == ".npy":
        with _decoding(path):
            values = np.load(path, mmap_mode="r")  # mapped, so that its shape is checked before it is read
        if values.ndim > 2:
            values = values.squeeze()
        if values.ndim != 2 or values.size == 0 or values.dtype.kind not in "fiu":
            raise UserError(f"{path} holds {values.dtype} {values.shape}, but depth must be numbers, height by width.")
        _require_within_limit(path, *values.shape[::-1])
    elif _is_exr(path):
        values = _pick(path, _exr_channels(path)[0], "Z", "V", "Y", "R")
    else:
        with opened(path) as image:
            if image.mode not in (*DEEP_MODES, "L"):
                raise UserError(f"{path} has {image.mode} colours, but depth has one channel. Save it as 16-bit grey.")
            values = np.asarray(image)
    depth = np.asarray(values, np.float32)
    return np.where(np.isfinite(depth) & (depth > 0), depth, 0)
