"""Colours as 8-bit sRGB, however a file encodes them. One fixed curve serves every frame, so that they agree."""

import io
from dataclasses import dataclass
from functools import cache, lru_cache
from typing import Literal

import numpy as np
from PIL import Image, ImageCms

Transfer = Literal["srgb", "hlg", "pq"] | float  # a number is the power that gives light
Primaries = tuple[float, ...]  # the x and y of red, green, blue and white

BT709 = (0.640, 0.330, 0.300, 0.600, 0.150, 0.060, 0.3127, 0.3290)  # also sRGB's
P3 = (0.680, 0.320, 0.265, 0.690, 0.150, 0.060, 0.3127, 0.3290)
BT2020 = (0.708, 0.292, 0.170, 0.797, 0.131, 0.046, 0.3127, 0.3290)
_ADOBE = (0.640, 0.330, 0.210, 0.710, 0.150, 0.060, 0.3127, 0.3290)

_PAPER_WHITE_NITS = 203  # ITU-R BT.2408
_HLG_PEAK_NITS = 1000
_HLG_SYSTEM_GAMMA = 1.2
_SHOULDER = 0.5
_LEVELS = 65535
_ROWS_AT_ONCE = 32  # so that the floats stay in cache


@dataclass(frozen=True)
class Encoding:
    """Colours as video describes them, by a curve and primaries."""

    transfer: Transfer = "srgb"
    primaries: Primaries = BT709

    @staticmethod
    def from_code_points(primaries: int, transfer: int) -> "Encoding":
        """Those of ITU-T H.273. Screens show the curves of ordinary video as they show sRGB."""
        transfers: dict[int, Transfer] = {8: 1.0, 16: "pq", 18: "hlg"}
        return Encoding(transfers.get(transfer, "srgb"), {9: BT2020, 11: P3, 12: P3}.get(primaries, BT709))

    @property
    def is_hdr(self) -> bool:
        return self.transfer in ("hlg", "pq")

    @property
    def needs_depth(self) -> bool:
        """Whether 8 bits of such a signal would band."""
        return self.transfer != "srgb" if isinstance(self.transfer, str) else self.transfer < 1.5

    def to_srgb(self, signal: np.ndarray) -> np.ndarray:
        """signal: [H, W, 3] of 8 or 16 bits. Returns uint8."""
        table = _light_of_levels(self.transfer, np.iinfo(signal.dtype).max)
        parts = np.split(signal, range(_ROWS_AT_ONCE, len(signal), _ROWS_AT_ONCE))
        return np.concatenate([self.light_to_srgb(table.take(part)) for part in parts])

    def light_to_srgb(self, light: np.ndarray) -> np.ndarray:
        """light: float32 [..., 3], with the curve undone."""
        to_xyz = _to_xyz(self.primaries)
        if self.transfer == "hlg":
            luminance = light @ to_xyz[1].astype(np.float32)
            light = light * (_HLG_PEAK_NITS / _PAPER_WHITE_NITS * luminance ** (_HLG_SYSTEM_GAMMA - 1))[..., None]
        mixing = np.linalg.solve(_to_xyz(BT709), to_xyz)
        mixing /= mixing.sum(1, keepdims=True)  # any white becomes sRGB's
        light = np.maximum(light @ mixing.T.astype(np.float32), 0)
        if self.is_hdr:
            light = _with_highlights_compressed(light)
        return _srgb_of_levels().take(np.rint(np.minimum(light, 1) * _LEVELS).astype(np.uint16))


SRGB, ADOBE_RGB = Encoding(), Encoding(563 / 256, _ADOBE)


def stated_encoding(transfer: Transfer, primaries: Primaries) -> Encoding:
    """From a file's own numbers. Those that mean sRGB's, or mean nothing, give way to sRGB's."""
    # Programs write powers from 1.96 to 2.4 for the curves of sRGB and of video.
    is_own_curve = not isinstance(transfer, str) and (0.5 < transfer < 1.9 or 2.5 < transfer < 5)
    has_own_primaries = len(primaries) == len(BT709) and np.abs(np.subtract(primaries, BT709)).max() > 0.005
    if has_own_primaries:
        corners = np.c_[np.reshape(primaries[:6], (3, 2)), np.ones(3)]
        has_own_primaries = np.linalg.det(corners) > 0.1 and primaries[-1] > 0.1
    return Encoding(transfer if is_own_curve else "srgb", primaries if has_own_primaries else BT709)


class Profile:
    """Colours as an ICC profile describes them."""

    def __init__(self, profile: bytes, mode: str) -> None:
        flags = ImageCms.Flags.NOOPTIMIZE if mode == "L" else ImageCms.Flags.NONE  # its table for grey is too coarse
        srgb = ImageCms.createProfile("sRGB")
        self._transform = ImageCms.buildTransform(io.BytesIO(profile), srgb, mode, "RGB", flags=flags)
        self._mode = mode
        self.needs_depth = mode != "CMYK" and self.to_srgb(np.ones((1, 1, 3), np.uint8)).max() > 8

    def apply(self, image: Image.Image) -> Image.Image:
        return self._transform.apply(image if image.mode == self._mode else image.convert(self._mode))

    def to_srgb(self, signal: np.ndarray) -> np.ndarray:
        """As `Encoding.to_srgb`. Pillow applies a profile to 8 bits only, so further bits interpolate."""
        if signal.dtype == np.uint8:
            return np.asarray(self.apply(Image.fromarray(signal)))
        level, rest = np.divmod(signal, 257)
        below, above = (self.to_srgb(np.minimum(level + step, 255).astype(np.uint8)) for step in (0, 1))
        return ((below * (257 - rest) + above * rest) // 257).astype(np.uint8)


@lru_cache(16)
def read_profile(profile: bytes, image_mode: str) -> Profile | None:
    """None if it changes nothing, as the many profiles of sRGB do. Like viewers, this passes over a damaged one."""
    mode = {b"GRAY": "L", b"RGB ": "RGB", b"CMYK": "CMYK"}.get(profile[16:20], "")
    if mode not in (("CMYK",) if image_mode == "CMYK" else ("RGB", Image.getmodebase(image_mode))):
        return None
    try:
        found = Profile(profile, mode)
    except ImageCms.PyCMSError:
        return None
    samples = Image.fromarray(np.mgrid[15:256:24, 15:256:24, 15:256:24].reshape(3, 1, -1).T.astype(np.uint8))
    samples = samples.convert(mode)
    return found if np.abs(np.asarray(found.apply(samples), int) - samples.convert("RGB")).max() > 1 else None


def _with_highlights_compressed(light: np.ndarray) -> np.ndarray:
    """Unchanged up to the shoulder, then bending towards 1. The channels are scaled together, which keeps the hue."""
    peak = np.maximum(np.maximum(light[..., 0], light[..., 1]), np.maximum(light[..., 2], _SHOULDER))
    excess, room = peak - _SHOULDER, 1 - _SHOULDER
    return light * ((_SHOULDER + room * excess / (excess + room)) / peak)[..., None]


def _to_xyz(primaries: Primaries) -> np.ndarray:
    x, y = np.reshape(primaries, (4, 2)).T
    columns = np.stack([x, y, 1 - x - y])
    return columns[:, :3] * np.linalg.solve(columns[:, :3], columns[:, 3] / y[3])


@cache
def _srgb_of_levels() -> np.ndarray:
    light = np.linspace(0, 1, _LEVELS + 1)
    return np.rint(255 * np.where(light <= 0.0031308, 12.92 * light, 1.055 * light ** (1 / 2.4) - 0.055)).astype("u1")


@lru_cache(16)
def _light_of_levels(transfer: Transfer, top: int) -> np.ndarray:
    signal, curves = np.linspace(0, 1, top + 1), {"srgb": decode_srgb, "hlg": _decode_hlg, "pq": _decode_pq}
    return (curves[transfer](signal) if isinstance(transfer, str) else signal**transfer).astype(np.float32)


def decode_srgb(signal: np.ndarray) -> np.ndarray:
    return np.where(signal <= 0.04045, signal / 12.92, ((signal + 0.055) / 1.055) ** 2.4)


def _decode_hlg(signal: np.ndarray) -> np.ndarray:
    """The scene's light, from 0 to 1 (ITU-R BT.2100)."""
    a, b, c = 0.17883277, 0.28466892, 0.55991073
    return np.where(signal <= 0.5, signal**2 / 3, (np.exp((signal - c) / a) + b) / 12)


def _decode_pq(signal: np.ndarray) -> np.ndarray:
    """The display's light, with paper white at 1 (ITU-R BT.2100)."""
    m1, m2, c1, c2, c3 = 2610 / 16384, 2523 / 32, 3424 / 4096, 2413 / 128, 2392 / 128
    root = signal ** (1 / m2)
    return 10_000 / _PAPER_WHITE_NITS * (np.maximum(root - c1, 0) / (c2 - c3 * root)) ** (1 / m1)
