"""Small seeded inputs for the ops of a round's pixels, and each op's outputs on them, for ops/comparison.py."""

from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import normalize

from nerfcli.geometry.cameras import Cameras
from nerfcli.geometry.distortion import Distortion
from nerfcli.geometry.lenses import WHOLE_SPHERE
from nerfcli.ops import reference
from nerfcli.ops.examples import moved, uniform
from nerfcli.ops.pixel_structures import (
    BACKDROP_TERMS,
    ENDLESS,
    PATCHES,
    Behind,
    Draw,
    Drawn,
    Images,
    Needs,
    Plainness,
    ProbeCounts,
    ProbeSources,
    RayRows,
    SkyRule,
    Targets,
    TrustRule,
    TrustState,
)

Op = Callable[..., Any]

SIZES = ((31, 17), (9, 40), (24, 24), (1, 1), (40, 21), (16, 13))
SLOTS = len(SIZES)
DRAW = Draw(batches=4, groups=SLOTS, each=23, dealing=3, uniform_ratio=0.18, seed=12345)
PIXELS = DRAW.groups * DRAW.each
PLAINNESS = Plainness(0.02, 0.2, 0.01234, 0.04321, 4.0)  # odd numbers, which no difference of bytes equals
TRUST_RULE = TrustRule(3.0, 30.0, 0.01, 1.5, 1.1, 1.5, 5e-5, 0.03)


def cameras(distorted: bool) -> Cameras:
    """One more than there are images. If `distorted`, they have every lens and every term."""
    turns = uniform(SLOTS + 1, 3, 3, low=-2, high=2)
    poses = torch.cat([torch.linalg.matrix_exp(turns - turns.mT), uniform(SLOTS + 1, 3, 1, seed=1)], 2)
    intrinsics, sizes = uniform(SLOTS + 1, 4, low=0.45, high=0.7, seed=2), torch.ones(SLOTS + 1, 2)
    if not distorted:
        return Cameras(poses, intrinsics, sizes)
    intrinsics[1:3] = torch.tensor(WHOLE_SPHERE)
    radial = Distortion(0.1, -0.02, 0.003, 0.001)
    rows = [*[Distortion()] * 4, radial, Distortion(0.2, 0.05, p1=0.01, p2=-0.02, d1=0.3, d2=0.02, d3=0.01), radial]
    return Cameras(poses, intrinsics, sizes, torch.tensor(rows), torch.tensor([0, 2, 3, 0, 0, 0, 1]))


def images(layered: bool) -> Images:
    """Each is of one colour, with specks. If `layered`, they have alpha, masks and depth."""
    sizes = torch.tensor(SIZES)
    lengths = sizes.prod(1)
    count, starts = int(lengths.sum()), lengths.cumsum(0) - lengths
    table = torch.cat([starts[:, None], sizes, torch.arange(SLOTS, 0, -1)[:, None]], 1)
    plain = torch.tensor([[90, 140, 220, 255], [130, 128, 126, 255], [230, 235, 230, 255]] * 2)
    color = plain.repeat_interleave(lengths, 0).where(uniform(count, 1) > 0.1, uniform(count, 4, high=255, seed=1))
    if not layered:
        return Images(table, color[:, :3].byte(), None, None, False)
    return Images(table, color.byte(), (uniform(count, seed=2) < 0.05).byte(), uniform(count, seed=3), True)


def needs(trusting: bool) -> Needs:
    patches, frames = (uniform(SLOTS, PATCHES, seed=1), uniform(SLOTS, seed=2)) if trusting else (None, None)
    return Needs(uniform(SLOTS, 9 * 9) ** 8, patches, frames, 0.25)


def drawn() -> Drawn:
    return reference.draw_pixels(images(False), needs(True), DRAW)


def behinds() -> list[Behind]:
    backdrop = uniform(SLOTS, BACKDROP_TERMS, 3, low=-0.01, high=0.01)
    backdrop[:, 0] = 0.5
    sky, gain = uniform(3, 7, 7, high=255).byte(), uniform(SLOTS + 1, 3, low=0.5, high=1.5)
    return [Behind(), Behind(backdrop, uniform(SLOTS, low=0.02, high=0.05)), Behind(sky=sky, gain=gain)]


def rows(device: torch.device, pixels: int, probes: int) -> RayRows:
    empty = RayRows.empty(torch.empty(0, dtype=torch.float32, device=device), DRAW.batches, pixels, probes, 54321)
    for part in _present(empty):
        part.fill_(7)
    return empty


def probe_sources() -> ProbeSources:
    return ProbeSources(uniform(11, 8), uniform(5, 4, seed=1), PLAINNESS)


def _present(values: Iterable[Any]) -> list[Tensor]:
    return [it for it in values if isinstance(it, Tensor)]


def _comparable(rays: RayRows) -> list[Tensor]:
    return [it.where(it < ENDLESS / 2, -1) for it in _present(rays)]


def _drawn(op: Op, device: torch.device) -> list[Tensor]:
    draws = (False, DRAW), (True, DRAW), (True, DRAW._replace(batches=1, groups=4, dealing=1))
    return [it for trusting, draw in draws for it in op(*moved((images(False), needs(trusting)), device), draw)]


def _cast(op: Op, device: torch.device) -> list[Tensor]:
    found = []
    for number, behind in enumerate(behinds()):
        rays, posed = rows(device, PIXELS, number), cameras(number > 0).to(device)
        targets = op(moved(images(number != 1), device), posed, rays, *moved((behind, drawn()), device), 2.5)
        found += _present(targets) + _comparable(rays)
    return found


def _probed(op: Op, device: torch.device) -> list[Tensor]:
    found = []
    for layered, counts in ((False, ProbeCounts(0, 0, 0, 30)), (True, ProbeCounts(9, 5, 7, 30))):
        rays, posed = rows(device, 2, counts.rays), cameras(layered).to(device)
        op(moved(images(layered), device), posed, rays, moved(probe_sources(), device), counts)
        found += _comparable(rays)
    return found


def _weights(*shape: int) -> Tensor:
    return uniform(*shape, low=-0.1, seed=5).relu()


def _errors(op: Op, device: torch.device) -> list[Tensor]:
    pixels = drawn()
    shape = pixels.weight.shape
    errors, *rest = moved((needs(False).errors, pixels, uniform(*shape), _weights(*shape)), device)
    op(errors, *rest, 4.0)
    return [errors]


def _trusted(op: Op, device: torch.device) -> list[Tensor]:
    pixels, trust = drawn(), moved(TrustState.full(SLOTS), device)
    weight = _weights(*pixels.weight.shape)
    for seed, stride in enumerate((0, 7, 7)):
        error = uniform(*weight.shape, 3, low=-0.03, high=0.03, seed=seed) * (1 + pixels.slot[:, None, None])
        op(trust, *moved((pixels, error * weight[..., None], weight), device), stride, TRUST_RULE)
    return list(trust)


def _sky(op: Op, device: torch.device) -> list[Tensor]:
    shape, sums = (DRAW.batches, PIXELS), uniform(4, 19, 19).to(device)
    directions = normalize(uniform(DRAW.batches, PIXELS + 3, 3, low=-1), dim=-1)
    camera, colors = uniform(*shape, high=SLOTS).long(), uniform(2, *shape, 3, seed=1)
    opacity, alpha, chance = uniform(3, *shape, seed=2)
    for given in (None, alpha):
        targets = Targets(camera, colors[0], given, colors[1], _weights(*shape), None, chance < 0.5)
        op(sums, *moved((directions, targets, opacity, behinds()[2].gain), device), SkyRule(0.2, 0.01, 0.9))
    return [sums]


def sky_sums(side: int) -> Tensor:
    weight = uniform(1, side, side, low=-3).relu()
    return torch.cat([uniform(3, side, side, high=1.1, seed=1) * weight, weight])


def _filled(op: Op, device: torch.device) -> list[Tensor]:
    """Rounding may tip a byte, so they are compared as numbers among which 1 is within the tolerance."""
    colors = torch.zeros(3, 21, 21, dtype=torch.uint8, device=device)
    op(colors, sky_sums(21).to(device))
    return [colors + 6000.0]


OUTPUTS = {
    "draw_pixels": _drawn,
    "cast_pixels": _cast,
    "cast_probes": _probed,
    "update_errors": _errors,
    "update_trust": _trusted,
    "update_sky": _sky,
    "fill_sky": _filled,
}
