"""Wide-gamut and HDR signals as 8-bit sRGB. One fixed curve serves every frame, so that they agree with each other."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

Transfer = Literal["sdr", "hlg", "pq"]
Primaries = Literal["srgb", "p3", "bt2020"]

# The x and y of red, green and blue. All three spaces have the same white.
_CHROMATICITIES = {
    "srgb": ((0.640, 0.330), (0.300, 0.600), (0.150, 0.060)),
    "p3": ((0.680, 0.320), (0.265, 0.690), (0.150, 0.060)),
    "bt2020": ((0.708, 0.292), (0.170, 0.797), (0.131, 0.046)),
}
_WHITE = (0.3127, 0.3290)
_PAPER_WHITE_NITS = 203  # ITU-R BT.2408
_HLG_PEAK_NITS = 1000
_HLG_SYSTEM_GAMMA = 1.2
_SHOULDER = 0.5
_LEVELS = 65535


@dataclass(frozen=True)
class Encoding:
    transfer: Transfer = "sdr"
    primaries: Primaries = "srgb"


SRGB = Encoding()


def to_srgb(signal: np.ndarray, encoding: Encoding) -> np.ndarray:
    """signal: [..., 3] of 8 or 16 bits. Returns uint8."""
    levels = np.linspace(0, 1, np.iinfo(signal.dtype).max + 1)
    light = _DECODERS[encoding.transfer](levels).astype(np.float32)[signal]
    to_xyz = _to_xyz(encoding.primaries)
    if encoding.transfer == "hlg":
        luminance = light @ to_xyz[1].astype(np.float32)
        light *= (_HLG_PEAK_NITS / _PAPER_WHITE_NITS * luminance ** (_HLG_SYSTEM_GAMMA - 1))[..., None]
    light = np.maximum(light @ np.linalg.solve(_to_xyz("srgb"), to_xyz).T.astype(np.float32), 0)
    if encoding.transfer != "sdr":
        light = _with_highlights_compressed(light)
    codes = np.rint(255 * _encode_srgb(np.linspace(0, 1, _LEVELS + 1))).astype(np.uint8)
    return codes[np.rint(np.minimum(light, 1) * _LEVELS).astype(np.uint16)]


def _with_highlights_compressed(light: np.ndarray) -> np.ndarray:
    """Unchanged up to the shoulder, then bending towards 1. The channels are scaled together, which keeps the hue."""
    peak = np.maximum(np.maximum(light[..., 0], light[..., 1]), np.maximum(light[..., 2], _SHOULDER))
    excess, room = peak - _SHOULDER, 1 - _SHOULDER
    return light * ((_SHOULDER + room * excess / (excess + room)) / peak)[..., None]


def _to_xyz(primaries: Primaries) -> np.ndarray:
    *corners, white = (np.array([x, y, 1 - x - y]) / y for x, y in (*_CHROMATICITIES[primaries], _WHITE))
    columns = np.stack(corners, axis=1)
    return columns * np.linalg.solve(columns, white)


def _encode_srgb(light: np.ndarray) -> np.ndarray:
    return np.where(light <= 0.0031308, 12.92 * light, 1.055 * light ** (1 / 2.4) - 0.055)


def _decode_srgb(signal: np.ndarray) -> np.ndarray:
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


_DECODERS = {"sdr": _decode_srgb, "hlg": _decode_hlg, "pq": _decode_pq}
