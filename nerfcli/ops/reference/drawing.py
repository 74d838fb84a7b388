"""Drawing a round's pixels. Chances and needs are whole numbers, so every back end draws the very same ones."""

import torch
from torch import Tensor

from nerfcli.ops.pixel_structures import PATCH_SIDE, Draw, Drawn, Images, Needs
from nerfcli.ops.reference.dice import Dice

MAX_NEED = 1024


def patch_at(uv: Tensor) -> Tensor:
    column, row = (uv * PATCH_SIDE).clamp(0, PATCH_SIDE - 1).long().unbind(-1)
    return row * PATCH_SIDE + column


def _chosen_images(chance: Tensor, draw: Draw) -> Tensor:
    """Evenly spaced marks along the running chances give each group its slot."""
    running, groups = (1 + (chance * 1024).long()).cumsum(0), torch.arange(draw.groups, device=chance.device)
    marks = Dice(draw.seed, groups[:1]).below(running[-1], 2) + groups * running[-1]
    return torch.searchsorted(running * draw.groups, marks, right=True)


def _marked_tiles(need: Tensor, draw: Draw) -> Tensor:
    """[batches, groups, each]: evenly spaced marks along each group's running needs, dealt to the batches in turn."""
    running, count = need.cumsum(1), draw.each * draw.batches
    groups, marks = (torch.arange(end, device=need.device) for end in (draw.groups, count))
    dice = Dice(draw.seed, groups[:, None])
    positions = (marks + dice.share(3).double()) * (running[:, -1:].double() / count)
    tiles = torch.searchsorted(running, positions.long(), right=True).view(draw.groups, draw.each, draw.batches)
    batch = (dice.below(draw.batches, 4) + marks[: draw.batches] * draw.dealing) % draw.batches
    return tiles.gather(2, batch.argsort(1)[:, None].expand_as(tiles)).permute(2, 0, 1)


def draw_pixels(images: Images, needs: Needs, draw: Draw) -> Drawn:
    """A tile is needed as the root of its error times its trust. The weights undo that, but keep the trust."""
    errors, side, tiles = needs.errors, needs.side, needs.errors.shape[1]
    frames = torch.ones_like(errors[:, 0]) if needs.frames is None else needs.frames
    chance = frames.clamp(needs.least_chance, 1)
    chosen = _chosen_images(chance, draw)
    numbers = torch.arange(tiles, device=errors.device)
    corners = torch.stack([numbers % side, numbers // side], 1).float()
    trust = torch.ones_like(errors) if needs.patches is None else needs.patches[:, patch_at((corners + 0.5) / side)]
    root = (errors * trust)[chosen].double().sqrt().float()  # torch's root of a float may be off in the last bit
    need = 1 + (root.nan_to_num(MAX_NEED).clamp(max=MAX_NEED) * (1 << 20)).long()
    need += (need.sum(1, keepdim=True).float() * draw.uniform_ratio / tiles).long()
    weights = need.sum(1, keepdim=True).float() / (need * tiles) * (trust * (frames / chance)[:, None])[chosen]

    tile = _marked_tiles(need, draw).reshape(-1, draw.each)
    group = torch.arange(draw.groups, device=errors.device).repeat(draw.batches)
    slot = chosen[group]
    sizes = images.table[slot, None, 1:3].float()
    within = Dice(draw.seed, torch.arange(tile.numel(), device=errors.device).view_as(tile)).pair(0)
    place = torch.minimum(((corners[tile] + within) * (sizes / side)).floor(), sizes - 1)
    weight = weights[group[:, None], tile]
    return Drawn(slot, images.table[slot, 3], (place + 0.5) / sizes, slot[:, None] * tiles + tile, weight)
