"""PlayCanvas's SOG: a zip of lossless WebP pictures with a pixel for each splat, and a meta.json that decodes them.

Version 2 is written, which every reader knows. Versions 2 and 3 are read.
"""

import io
import json
import math
import zipfile
import zlib
from typing import Any, BinaryIO

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from nerfcli import limits
from nerfcli.geometry.similarity import Similarity
from nerfcli.splats.formats.quantizing import LOGIT_MARGIN, smallest_three, with_largest
from nerfcli.splats.gaussians import MAX_DEGREE, Splats, fine_size, morton_order

POSITION_STEPS = (1 << 16) - 1
MAX_STEP = 0.5  # of a position, as a share of the splat's longest axis, for nine splats in ten
THINNEST = 1e-3  # of a fine splat's length: a thinner axis looks no different
FIRST_TAG = 252  # in a rotation's alpha, plus the number of the part that is left out
OPAQUE_IN_VERSION_3 = 204  # whose byte is proportional to the root of the opacity
MAX_PALETTE, PALETTE_COLUMNS, SPLATS_FOR_AN_ENTRY, MIN_PALETTE = 1 << 16, 64, 2, 1024
FAMILY, ITERATIONS = 256, 4  # the entries of the palette that are found together, and the steps of k-means


def _logarithmic(means: Tensor) -> Tensor:
    return means.double().sign() * means.double().abs().log1p()


def holding(splats: Splats) -> Similarity:
    """Positions are finest within 1 of the origin. Where they would be too coarse, the scene is brought there."""
    stored = _logarithmic(splats.means)
    steps = (stored.amax(0) - stored.amin(0)) / POSITION_STEPS + 1e-7 * stored.abs().amax(0)  # readers use float32
    if np.quantile((steps * (1 + splats.means.abs())).amax(1) / splats.log_scales.amax(1).exp(), 0.9) < MAX_STEP:
        return Similarity()
    centre = splats.means.median(0).values
    spread = (splats.means - centre).norm(dim=1).median().item() + fine_size(splats)
    offset = Similarity(shift=-np.round(centre.numpy(), 1 - math.floor(math.log10(spread))))
    return offset.then(Similarity(scale=2.0 ** -round(math.log2(spread))))


def write(file: BinaryIO, splats: Splats, notes: list[str], upright: bool) -> None:
    if not len(splats):
        raise ValueError("A SOG must hold at least one splat.")
    stored = _logarithmic(splats.means)
    low, high = stored.amin(0), stored.amax(0)
    shares = ((stored - low) / (high - low)).nan_to_num()
    order = morton_order(2 * shares - 1)  # neighbouring pixels are then alike, and compress
    splats, positions = splats[order], (POSITION_STEPS * shares[order]).round().long()
    others, largest = map(torch.from_numpy, smallest_three(torch.nn.functional.normalize(splats.rotations).numpy()))
    scales, scale_book = _coded(splats.log_scales.clamp(min=math.log(THINNEST * fine_size(splats))))
    colors, color_book = _coded(splats.harmonics[:, 0])
    meta: dict[str, Any] = {"version": 2, "asset": {"generator": "nerfcli"}, "comments": [*filter(None, notes)]}
    meta |= {"count": len(splats), "means": {"mins": low.tolist(), "maxs": high.tolist()}, "quats": {}}
    meta |= {"scales": {"codebook": scale_book}, "sh0": {"codebook": color_book}}
    width = 4 * math.ceil(math.sqrt(len(splats)) / 4)
    pictures = {
        "means_l": _webp(positions & 255, width),
        "means_u": _webp(positions >> 8, width),
        "quats": _webp(torch.cat([127.5 * (1 + math.sqrt(2) * others), FIRST_TAG + largest], 1), width),
        "scales": _webp(scales, width),
        "sh0": _webp(torch.column_stack([colors, 255 * splats.opacity_logits.sigmoid()]), width),
    }
    if splats.degree:
        palette, labels = _palette(splats)
        entries, book = _coded(palette.view(-1, 3))
        meta["shN"] = {"count": len(palette), "bands": splats.degree, "codebook": book}
        pictures["shN_centroids"] = _webp(entries, PALETTE_COLUMNS * palette.shape[1] // 3)
        pictures["shN_labels"] = _webp(torch.column_stack([labels & 255, labels >> 8, 0 * labels]), width)
    for name in pictures:
        meta[name.partition("_")[0]].setdefault("files", []).append(f"{name}.webp")
    with zipfile.ZipFile(file, "w") as archive:
        archive.writestr(zipfile.ZipInfo("meta.json"), json.dumps(meta))
        for name, data in pictures.items():
            archive.writestr(zipfile.ZipInfo(f"{name}.webp"), data)


def _coded(values: Tensor) -> tuple[Tensor, list[float]]:
    """Each value's place in a codebook of 256 even steps, and that codebook."""
    low, high = values.min().item(), values.max().item()
    return 255 * (values - low) / (high - low or 1), np.linspace(low, high, 256).round(6).tolist()


def _webp(pixels: Tensor, width: int) -> bytes:
    """Of pixels [N, 3 or 4] from 0 to 255, in rows."""
    filled = torch.nn.functional.pad(pixels.float().round().clamp(0, 255).byte(), (0, 0, 0, -len(pixels) % width))
    buffer = io.BytesIO()
    picture = Image.fromarray(filled.reshape(-1, width, pixels.shape[1]).numpy())
    picture.save(buffer, "WEBP", lossless=True, exact=True)  # `exact` keeps the colour under an alpha of 0
    return buffer.getvalue()


def _palette(splats: Splats) -> tuple[Tensor, Tensor]:
    """Shared sets of higher harmonics [K, 3 * coefficients], and each splat's number among them.

    The splats are first sorted into families, so that each is compared with few of the entries.
    """
    values = splats.harmonics[:, 1:].flatten(1)
    log_areas = splats.log_scales.topk(2).values.sum(1)
    weights = splats.opacity_logits.sigmoid() * ((log_areas - log_areas.median()).clamp(-3, 3) / 2).exp() + 1e-6
    count = min(max(len(splats) // SPLATS_FOR_AN_ENTRY, MIN_PALETTE), MAX_PALETTE - FAMILY)
    families = _k_means(values, weights, count // FAMILY)[1]
    labels = torch.empty_like(families)
    palette: list[Tensor] = []
    for members in families.argsort(stable=True).split([size for size in families.bincount().tolist() if size]):
        entries, own = _k_means(values[members], weights[members], math.ceil(count * len(members) / len(splats)))
        labels[members] = own + sum(map(len, palette))
        palette.append(entries)
    return torch.cat(palette), labels


def _k_means(values: Tensor, weights: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """Lloyd's method, starting from the heaviest values. Gives the centres, and each value's number among them."""
    centres = values[weights.topk(min(count, len(values))).indices]
    for _ in range(ITERATIONS):
        lengths, parts = centres.square().sum(1), values.split(max(1, (1 << 20) // len(centres)))
        labels = torch.cat([torch.addmm(lengths, part, centres.T, alpha=-2).min(1).indices for part in parts])
        totals = labels.bincount(weights, len(centres))[:, None]
        sums = torch.zeros_like(centres).index_add_(0, labels, weights[:, None] * values)
        centres = torch.where(totals > 0, sums / totals, centres)
    return centres, labels


def read(file: BinaryIO) -> tuple[Splats, list[str]]:
    """The splats, and the comments in meta.json."""
    try:
        with zipfile.ZipFile(file) as archive:
            meta = json.loads(_member(archive, "meta.json", limits.PACKED_BYTES))
            return _decoded(archive, meta), [str(comment) for comment in meta.get("comments", ())]
    except (zipfile.BadZipFile, zlib.error, EOFError, OSError, RuntimeError, Image.DecompressionBombError) as error:
        raise ValueError("it is cut short or damaged") from error


def _member(archive: zipfile.ZipFile, name: str, max_bytes: int) -> bytes:
    if name not in archive.namelist():
        raise ValueError(f"it has no {name!a}")
    if archive.getinfo(name).file_size > max_bytes:
        raise ValueError(f"its {name!a} is far larger than its splats need")
    with archive.open(name) as member:
        return member.read(max_bytes)


def _pixels(archive: zipfile.ZipFile, name: str, count: int) -> Tensor:
    """The first `count` of a picture, as uint8 [count, 4]."""
    most = 4 * count + (1 << 16)
    with Image.open(io.BytesIO(_member(archive, name, 5 * most)), formats=["WEBP", "PNG"]) as picture:
        if not count <= picture.width * picture.height <= most:
            raise ValueError(f"the size of its {name!a} does not suit the count that it declares")
        return torch.from_numpy(np.array(picture.convert("RGBA")).reshape(-1, 4)[:count])


def _decoded(archive: zipfile.ZipFile, meta: dict[str, Any]) -> Splats:
    version, count, degree = meta.get("version", 1), meta.get("count"), meta.get("shN", {}).get("bands", 0)
    if version not in (2, 3):
        raise ValueError(f"it is SOG version {version!a}, and only versions 2 and 3 are read")
    if not (isinstance(count, int) and 0 < count <= limits.SPLATS):
        raise ValueError(f"it declares {count!a} splats, and the limit is {limits.SPLATS:,}")
    lower, upper, quats, scales, colors = (
        _pixels(archive, name, count) for key in ("means", "quats", "scales", "sh0") for name in meta[key]["files"]
    )
    low, high = (torch.tensor(meta["means"][key], dtype=torch.float64) for key in ("mins", "maxs"))

    def looked_up(key: str, codes: Tensor) -> Tensor:
        return torch.from_numpy(np.array(meta[key]["codebook"], np.float32)[codes[..., :3].numpy()])

    palette, labels = torch.zeros(1, 0, 3), torch.zeros(count, dtype=torch.long)
    if degree:
        entries, each = meta["shN"]["count"], (degree + 1) ** 2 - 1
        if degree not in range(MAX_DEGREE + 2) or not 0 < entries <= 4 * MAX_PALETTE:
            raise ValueError("its palette of harmonics is damaged")
        palette_name, labels_name = meta["shN"]["files"]
        codes = _pixels(archive, palette_name, entries * each).view(entries, each, 4)
        palette = looked_up("shN", codes[:, : (MAX_DEGREE + 1) ** 2 - 1])
        labels = (_pixels(archive, labels_name, count)[:, :version].long() << 8 * torch.arange(version)).sum(1)

    def part(rows: slice) -> Splats:
        stored = low + (high - low) * (lower[rows, :3] + 256 * upper[rows, :3].double()) / POSITION_STEPS
        opacities = colors[rows, 3] / 255 if version == 2 else (colors[rows, 3] / OPAQUE_IN_VERSION_3) ** 2
        return Splats(
            stored.sign() * stored.abs().expm1(),
            looked_up("scales", scales[rows]),
            _rotations(quats[rows], version),
            opacities.logit(LOGIT_MARGIN),
            torch.cat([looked_up("sh0", colors[rows, None]), palette[labels[rows]]], 1),
        )

    return Splats.in_parts(count, part)


def _rotations(codes: Tensor, version: int) -> Tensor:
    if version == 2:
        others = (codes[:, :3] / 127.5 - 1) / math.sqrt(2)
        return torch.from_numpy(with_largest(others.numpy(), codes[:, 3:].numpy() % 4))
    turn = (codes[:, :3].float() - 128) / 127 * (math.pi / 2)  # the axis, as long as half the angle
    angle = turn.norm(dim=1, keepdim=True)
    return torch.cat([angle.cos(), turn * (angle / math.pi).sinc()], 1)
