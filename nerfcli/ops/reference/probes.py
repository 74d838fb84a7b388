"""Rays that show no pixel."""

import math
from itertools import accumulate, pairwise

import torch
from torch import Tensor
from torch.nn.functional import normalize

from nerfcli.geometry.cameras import Cameras
from nerfcli.geometry.sky_map import looks_like_sky
from nerfcli.ops.pixel_structures import ENDLESS, Images, Plainness, ProbeCounts, ProbeSources, RayRows
from nerfcli.ops.reference.casting import colors_at, dice_of, places_at, write_rays
from nerfcli.ops.reference.dice import Dice

STOPS = 9  # pixels that are read along a line


def _random_lines(images: Images, dice: Dice, rule: Plainness) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Each one's camera [..., 1], ends [..., 2, 2], middle colour, and whether the photograph is plain along it.

    One pixel may stray, for a joint between tiles is no edge.
    """
    slot, turn = dice.below(len(images.table), 1), math.pi * dice.share(4)
    sizes = images.table[slot, 1:3].float()
    half = rule.shortest * (rule.longest / rule.shortest) ** dice.share(5) * sizes.amax(-1)
    reach = torch.stack([turn.cos() * half, turn.sin() * half], -1) / sizes
    along = torch.linspace(-1, 1, STOPS, dtype=sizes.dtype, device=slot.device)[:, None]
    centre = torch.stack([dice.share(2), dice.share(3)], -1)
    uv = (centre[..., None, :] + along * reach[..., None, :]).clamp(0, 1 - 1e-6)
    places = places_at(images, slot[..., None], uv)
    color, alpha = colors_at(images, places)
    first, middle, last = color[..., :: STOPS // 2, None, :].unbind(-3)
    allowed = rule.noise + rule.shading * middle.mean(-1)
    strays = (color - first.lerp(last, (along + 1) / 2)).abs().amax(-1) > allowed
    level = ((last - first).abs().amax(-1) < rule.max_slope * allowed)[..., 0]
    plain = level & (strays.sum(-1) <= 1) & ~strays[..., STOPS // 2] & (alpha == 1).all(-1)
    if images.ignored is not None:
        plain &= (images.ignored[places] == 0).all(-1)
    return images.table[slot, 3:], uv[..., :: STOPS - 1, :], middle[..., 0, :], plain


def _cast_triples(images: Images, cameras: Cameras, rays: RayRows, part: slice, rule: Plainness) -> None:
    """Through the ends of each line, and midway between those. Blank, if the line is not plain or is sky."""
    camera, uv, color, plain = _random_lines(images, dice_of(rays, slice(part.start, part.stop, 3)), rule)
    origins, ends = cameras.rays(camera, uv)
    middle = normalize(ends.sum(-2), dim=-1)
    usable = (plain & ~looks_like_sky(color, middle)).repeat_interleave(3, 1)
    directions = torch.cat([ends, middle[..., None, :]], -2).flatten(1, 2)
    directions = directions.where(usable[..., None], directions.new_tensor([0, 0, 1]))
    write_rays(rays, part, origins[:, :, 0].repeat_interleave(3, 1), directions, 0.0, usable * ENDLESS)


def cast_probes(images: Images, cameras: Cameras, rays: RayRows, sources: ProbeSources, counts: ProbeCounts) -> None:
    """Writes them at the end of each row."""
    ends = accumulate((*counts[:3], 3 * counts.lines), initial=rays.origins.shape[1] - counts.rays)
    free_space, surface, clearance, flatness = (slice(*pair) for pair in pairwise(ends))

    def picked(table: Tensor, part: slice) -> Tensor:
        return table[dice_of(rays, part).below(len(table), 1)]

    if counts.free_space:
        line = picked(sources.sight_lines, free_space)
        write_rays(rays, free_space, line[..., :3], line[..., 3:6], 0.0, line[..., 6])
    if counts.surface:
        line = picked(sources.sight_lines, surface)
        write_rays(rays, surface, line[..., :3], line[..., 3:6], line[..., 6], line[..., 7])
    if counts.clearance:
        ball, dice = picked(sources.clearings, clearance), dice_of(rays, clearance)
        height, turn = 1 - 2 * dice.share(2), 2 * math.pi * dice.share(3)
        level = ((1 - height) * (1 + height)).sqrt()
        directions = torch.stack([level * turn.cos(), level * turn.sin(), height], -1)
        write_rays(rays, clearance, ball[..., :3], directions, 0.0, ball[..., 3])
    if counts.lines:
        _cast_triples(images, cameras, rays, flatness, sources.plainness)
