"""The plain backdrop of a product shot or a turntable: a smooth colour across each photograph, and noise about it."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import avg_pool2d, max_pool2d, pad

from nerfcli.data.pixel_store import PixelStore

SAMPLES = 40  # along each side of a picture
VIEWS_AT_ONCE = 32
TERMS, QUADRATIC = 15, 6  # of a polynomial of degree 4 in u and v, and the first so many of them
MIN_NOISE, MAX_NOISE = 0.004, 0.03
SIGMAS = 4  # a pixel further than this from the backdrop shows something else
PLAIN_BORDER = 0.9  # the share of a typical picture's border that must be backdrop
MARGIN = 0.03  # of a picture's side, around all that differs from the backdrop


def _centres(count: int, block: float, side: float) -> Tensor:
    return (torch.arange(count) + 0.5) * block / side


def _terms(uv: Tensor) -> Tensor:
    """[..., TERMS]: the products of powers of u and v, by rising degree."""
    u, v = (2 * uv - 1).unbind(-1)
    terms = [torch.ones_like(u)]
    for degree in range(1, 5):
        terms += [terms[-degree] * v, *(term * u for term in terms[-degree:])]
    return torch.stack(terms).movedim(0, -1)


def _least_squares(terms: Tensor, colors: Tensor, chosen: Tensor) -> Tensor:
    """Coefficients [V, T, 3] for the `chosen` [V, P] of the colours [V, P, 3]. Higher terms are held back."""
    weighted = terms.T * chosen[:, None]
    ridge = torch.diag((torch.arange(terms.shape[1]) > 0) * 1e-3 + 1e-6)
    return torch.linalg.solve(weighted @ terms + ridge, weighted @ colors)


class _Fit(NamedTuple):
    coefficients: Tensor  # [V, T, 3]
    noise: Tensor  # [V]
    plain_share: Tensor  # [V]: of the picture that is backdrop
    plain_border: Tensor  # [V]: the same for its border


def _fit(images: PixelStore, slots: Tensor) -> _Fit:
    """Start from each picture's border, then take in whatever agrees with the fit so far."""
    ticks = _centres(SAMPLES, 1, SAMPLES)
    uv = torch.cartesian_prod(ticks, ticks)
    pixels = images.read_at(slots[:, None], uv)
    colors, used = (
        pixels.color,
        torch.ones(pixels.color.shape[:2], dtype=torch.bool) if pixels.used is None else pixels.used,
    )
    # The border is that of the pixels that are used, which is inside any black bars.
    inner = -max_pool2d(-pad(used.float().view(-1, SAMPLES, SAMPLES), (2, 2, 2, 2)), 5, 1).flatten(1)
    terms, border = _terms(uv), used & (inner == 0)
    predicted = colors.where(border[..., None], torch.nan).nanmedian(1, keepdim=True).values.nan_to_num()
    for turn, count in enumerate([QUADRATIC] * 4 + [TERMS] * 3):
        miss = (colors - predicted).abs().amax(-1)
        noise = miss.where(border, torch.nan).nanmedian(1).values.nan_to_num().clamp(min=MIN_NOISE)
        plain = (miss < SIGMAS * noise[:, None]) & used
        coefficients = _least_squares(terms[:, :count], colors, plain & (border | (turn > 1)))
        predicted = terms[:, :count] @ coefficients
    return _Fit(coefficients, noise, *((plain & part).sum(1) / part.sum(1).clamp(min=1) for part in (used, border)))


def has_plain_backdrop(images: PixelStore) -> bool:
    """Whether a typical picture has a smooth border, and something else inside it."""
    fit = _fit(images, images.frames.argsort()[:: -(-len(images.frames) // VIEWS_AT_ONCE)])
    noise, plain_share, plain_border = (float(values.median()) for values in fit[1:])
    return noise < MAX_NOISE and plain_border > PLAIN_BORDER and plain_share < 0.998


class Backdrop:
    """Follows the images in a store, as they take turns."""

    def __init__(self, images: PixelStore) -> None:
        self._images, self._frames = images, torch.full_like(images.frames, -1)
        self._coefficients = torch.zeros(len(self._frames), TERMS, 3)
        self._noise = torch.zeros(len(self._frames))
        # A shadow's shade and the doubt in that, at places in a frame, for the mattes.
        self.shade: Callable[[int, Tensor], tuple[Tensor, Tensor]] | None = None
        self.floor: tuple[Tensor, Tensor] | None = None  # that it falls on: a point and the normal, in the capture

    def _refit(self) -> None:
        for slots in (self._frames != self._images.frames).nonzero()[:, 0].split(VIEWS_AT_ONCE):
            if len(slots):
                self._coefficients[slots], self._noise[slots], _, _ = _fit(self._images, slots)
        self._frames = self._images.frames.clone()

    def color(self, slot: Tensor, uv: Tensor) -> Tensor:
        """[G, n, 3] at the places [G, n, 2] of the images in `slot` [G, 1]."""
        self._refit()
        return (_terms(uv) @ self._coefficients.to(uv.device)[slot[:, 0]]).clamp_(0, 1)

    def allowed(self, slot: Tensor) -> Tensor:
        """How far from that colour a pixel of the backdrop may be."""
        self._refit()
        return SIGMAS * self._noise.to(slot.device)[slot]

    def matte(self, slot: int, block: int) -> np.ndarray:
        """The blocks of an image where the object may be. Parts of the backdrop's colour fill its gaps and edges."""
        image = self._images.image(slot)[..., :3].permute(2, 0, 1).float().div_(255)
        means = avg_pool2d(image, block, ceil_mode=True).permute(1, 2, 0)
        v, u = (_centres(count, block, side) for count, side in zip(means.shape, image.shape[1:], strict=False))
        uv = torch.cartesian_prod(v, u).flip(1)[None]
        backdrop = self.color(torch.tensor([[slot]]), uv).view_as(means)
        shade, doubt = (
            self.shade(int(self._images.frames[slot]), uv.view(*means.shape[:2], 2)) if self.shade else (1, 0)
        )
        differs = ((means - backdrop * shade).abs().amax(-1) > SIGMAS * self._noise[slot] + doubt).float()[None]
        differs *= avg_pool2d(differs, 3, 1, 1, divisor_override=1) > 1  # a lone block is noise or dust
        reach = max(1, round(MARGIN * max(means.shape[:2])))
        grown = max_pool2d(differs, 2 * reach + 1, 1, reach)[0]
        spans = [grown.cummax(axis).values * grown.flip(axis).cummax(axis).values.flip(axis) for axis in (0, 1)]
        return (spans[0] + spans[1] > 0).numpy()
