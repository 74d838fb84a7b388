"""Splats as SPZ's bytes, and back. Where the format leaves a choice, it is made from the size of the finest splats."""

import math
from dataclasses import dataclass, replace

import numpy as np
import torch

from nerfcli.geometry.similarity import Similarity
from nerfcli.splats.gaussians import MAX_DEGREE, Splats, fine_size

MIN_LOG_SCALE, LOG_SCALE_STEP = -10.0, 1 / 16
MAX_LOG_SCALE = MIN_LOG_SCALE + 255 * LOG_SCALE_STEP
COLOR_SCALE = 0.15
LOGIT_MARGIN = 1e-4  # keeps the logit of an opacity of 0 or 1 finite
MAX_POSITION = (1 << 23) - 1
FRACTIONAL_BITS = (4, 22)
STEPS_PER_SPLAT = 16  # of position, at least, in a fine splat's standard deviation
HARMONICS_STEPS = (4, 5, 6, 8, 11, 16)  # of the format's 1/128. Values that stay unused are what gzip saves


@dataclass(frozen=True)
class Packed:
    """Each part is uint8, with a row for each splat."""

    fractional_bits: int
    positions: np.ndarray  # [N, 9]: three little-endian 24-bit integers
    opacities: np.ndarray  # [N, 1]
    colors: np.ndarray  # [N, 3]
    scales: np.ndarray  # [N, 3]
    rotations: np.ndarray  # [N, 4], or [N, 3] in version 2
    harmonics: np.ndarray  # [N, 3 * ((degree + 1)^2 - 1)], the colour varying fastest

    @property
    def fixed_positions(self) -> np.ndarray:
        """int64 [N, 3], in units of 2^-fractional_bits."""
        widened = np.pad(self.positions.reshape(-1, 3, 3), [(0, 0), (0, 0), (1, 0)])
        return widened.view("<i4")[..., 0].astype(np.int64) >> 8

    @property
    def parts(self) -> list[np.ndarray]:
        return [self.positions, self.opacities, self.colors, self.scales, self.rotations, self.harmonics]

    def __getitem__(self, rows: slice) -> "Packed":
        return Packed(self.fractional_bits, *(part[rows] for part in self.parts))


def change_of_unit(splats: Splats) -> Similarity:
    """The scaling by a power of two nearest to 1 with which the finest splats, the largest and the furthest all fit."""
    fine, splats = fine_size(splats), _sky_drawn_in(splats)
    at_least = 4 * math.exp(MIN_LOG_SCALE) / fine
    at_most = min(
        math.exp(MAX_LOG_SCALE - splats.log_scales.max().item()),
        MAX_POSITION / 2 ** FRACTIONAL_BITS[0] / (splats.means.abs().max().item() + fine),
    )
    return Similarity(scale=2.0 ** max(min(0, math.floor(math.log2(at_most))), math.ceil(math.log2(at_least))))


def _sky_drawn_in(splats: Splats) -> Splats:
    """Splats beyond the reach of 24 bits come nearer and shrink. From the scene they look the same, in that order."""
    reach = fine_size(splats) / STEPS_PER_SPLAT * MAX_POSITION / 4
    centre = splats.means.median(0).values
    beyond = ((splats.means - centre).norm(dim=1, keepdim=True) / reach).clamp(min=1)
    shrinking = (2 - 1 / (1 + beyond.log())) / beyond
    means = centre + (splats.means - centre) * shrinking
    return replace(splats, means=means, log_scales=splats.log_scales + shrinking.log().float())


def _bytes(values: np.ndarray) -> np.ndarray:
    return values.round().clip(0, 255).astype(np.uint8)


def pack(splats: Splats, harmonics_step: int = HARMONICS_STEPS[0]) -> Packed:
    bits = 12
    if len(splats):
        fine, splats = fine_size(splats), _sky_drawn_in(splats)
        fitting = math.floor(math.log2(MAX_POSITION / (splats.means.abs().max().item() + fine)))
        bits = int(np.clip(min(math.ceil(math.log2(STEPS_PER_SPLAT / fine)), fitting), *FRACTIONAL_BITS))
    fixed = (splats.means.numpy() * 2**bits).round().clip(-MAX_POSITION, MAX_POSITION).astype("<i4", order="C")
    higher = splats.harmonics[:, 1:].flatten(1).numpy()
    return Packed(
        bits,
        fixed[..., None].view(np.uint8)[..., :3].reshape(-1, 9),
        _bytes(255 * splats.opacity_logits.sigmoid().numpy()[:, None]),
        _bytes(255 * (0.5 + COLOR_SCALE * splats.harmonics[:, 0].numpy())),
        _bytes((splats.log_scales.numpy() - MIN_LOG_SCALE) / LOG_SCALE_STEP),
        _pack_rotations(splats.rotations),
        _bytes(128 + (higher * 128 / harmonics_step).round() * harmonics_step),
    )


def unpack(packed: Packed) -> Splats:
    parts = packed.opacities, packed.colors, packed.scales, packed.harmonics[:, : 3 * (MAX_DEGREE + 1) ** 2 - 3]
    opacities, colors, scales, higher = (torch.from_numpy(part.astype(np.float32)) for part in parts)
    return Splats(
        torch.from_numpy(packed.fixed_positions / 2**packed.fractional_bits),
        scales * LOG_SCALE_STEP + MIN_LOG_SCALE,
        _unpack_rotations(packed.rotations),
        (opacities[:, 0] / 255).logit(LOGIT_MARGIN),
        torch.cat([(colors / 255 - 0.5) / COLOR_SCALE, higher / 128 - 1], 1).unflatten(1, (-1, 3)),
    )


def smallest_three(unit: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Unit quaternions [N, 4] without their largest part, which is made positive, and that part's number [N, 1]."""
    largest = np.abs(unit).argmax(1)[:, None]
    return (unit * np.sign(np.take_along_axis(unit, largest, 1)))[np.arange(4) != largest].reshape(-1, 3), largest


def with_largest(others: np.ndarray, largest: np.ndarray) -> np.ndarray:
    """The inverse of `smallest_three`, in float32."""
    unit = np.sqrt((1 - (others**2).sum(1, keepdims=True)).clip(min=0), dtype=np.float32).repeat(4, 1)
    unit[np.arange(4) != largest] = others.ravel()
    return unit


def _pack_rotations(rotations: torch.Tensor) -> np.ndarray:
    """Two bits say which of x, y, z and w is largest. It is made positive, and the others get a sign and nine bits."""
    others, largest = smallest_three(torch.nn.functional.normalize(rotations).roll(-1, 1).numpy())
    codes = (np.abs(others) * math.sqrt(2) * 511).round().clip(max=511).astype(np.int64) | (others < 0) << 9
    return (largest << 30 | (codes << [20, 10, 0]).sum(1, keepdims=True)).astype("<u4").view(np.uint8)


def _unpack_rotations(data: np.ndarray) -> torch.Tensor:
    if data.shape[1] == 3:  # version 2 always leaves out w
        others, left_out = data / 127.5 - 1, np.full((len(data), 1), 3)
    else:
        words = data.view("<u4").astype(np.int64)
        codes = words >> [20, 10, 0]
        others, left_out = (codes & 511) / 511 / math.sqrt(2) * np.where(codes & 512, -1, 1), words >> 30
    return torch.from_numpy(with_largest(others, left_out)).roll(1, 1)
