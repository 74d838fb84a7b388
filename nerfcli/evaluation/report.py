"""The folder that `eval --out` writes."""

import json
from collections import Counter
from dataclasses import asdict
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np
from PIL import Image, ImageDraw, ImageFont
from torch import Tensor

from nerfcli.errors import UserError, log
from nerfcli.evaluation.colors import depth_colors, depth_range, error_colors
from nerfcli.evaluation.scoring import Comparison
from nerfcli.evaluation.selection import spread
from nerfcli.files import replacing, require_ours, require_writable
from nerfcli.signature import NPY_PADDING, SIGNATURE, is_ours

METRICS, CONTACT_SHEET = "metrics.json", "contact_sheet.jpg"
MAX_ROWS = 12
TILE = 320
_CAPTION = 22
_PAPER, _INK = (24, 24, 24), (235, 235, 235)


def output_stems(names: list[str]) -> list[str]:
    """Each frame's name without its suffix: inside the folder, and distinct even where case does not count."""
    paths = [_inside(name) for name in names]
    shared = Counter(str(path.with_suffix("")).casefold() for path in paths)
    stems, taken = [], set()
    for name, path in zip(names, paths, strict=True):
        plain = str(path.with_suffix(""))
        stem = plain if shared[plain.casefold()] == 1 else str(path)
        while stem.casefold() in taken:
            stem += "_"
        if stem != plain:
            log.warning(f"{name} is written as {stem}.png, because another frame would also become {plain}.png.")
        taken.add(stem.casefold())
        stems.append(stem)
    return stems


def _inside(name: str) -> PurePosixPath:
    parts = [part for part in name.replace("\\", "/").split("/") if part not in ("", ".")]
    if parts and parts[0].endswith(":"):  # a Windows drive
        parts = parts[1:]
    return PurePosixPath(*("__" if part == ".." else part for part in parts or ["_"]))


def _save_depth(path: Path, depth: np.ndarray) -> None:
    """As `np.save` does, but with the longer header that marks the file. The numbers start at a multiple of 64."""
    header = (repr({"descr": "<f4", "fortran_order": False, "shape": depth.shape}) + NPY_PADDING).ljust(373) + "\n"
    magic = np.lib.format.magic(1, 0) + len(header).to_bytes(2, "little")
    path.write_bytes(magic + header.encode() + depth.astype("<f4").tobytes())


def _is_from_before_marks(path: Path, folder: Path) -> bool:
    """Version 0.1.0 marked neither depth nor the contact sheet. The scores, which it wrote last, vouch for them."""
    metrics, sheet = folder / METRICS, folder / CONTACT_SHEET
    if path.suffix not in (".npy", ".jpg") or not (path.exists() and is_ours(metrics)) or is_ours(sheet):
        return False
    return path.stat().st_mtime <= metrics.stat().st_mtime


class Report:
    """Writes each frame as it is scored, and keeps only small pictures for the contact sheet."""

    def __init__(self, folder: Path, names: list[str], with_depth: bool, photographs: list[Path]) -> None:
        self._folder, self._with_depth = folder, with_depth
        self._stems = output_stems(names)
        self._on_sheet = spread(list(range(len(names))), MAX_ROWS)
        self._rows: list[Image.Image] = []
        self._frames: list[dict[str, Any]] = []

        renders = [folder / f"{stem}.png" for stem in self._stems]
        sources = {parent.resolve() for parent in {photograph.parent for photograph in photographs}}
        for parent in {folder} | {render.parent for render in renders}:
            if parent.resolve() in sources:
                raise UserError(f"--out would put renders among the photographs in {parent}. Choose another folder.")
        depths = [folder / f"{stem}.depth.npy" for stem in self._stems if with_depth]
        for path in (*renders, *depths, folder / METRICS, folder / CONTACT_SHEET):
            require_writable(path)
            if not _is_from_before_marks(path, folder):
                require_ours(path)

    def add(self, comparison: Comparison) -> None:
        """Frames come in the order of their names in the constructor."""
        number = len(self._frames)
        stem = self._stems[number]
        with replacing(self._folder / f"{stem}.png") as partial:
            Image.fromarray(comparison.render.numpy()).save(partial, compress_level=3)
        if self._with_depth:
            with replacing(self._folder / f"{stem}.depth.npy") as partial:
                _save_depth(partial, comparison.depth.float().numpy())
        if number in self._on_sheet:
            self._rows.append(sheet_row(comparison))
        self._frames.append(asdict(comparison.score) | {"file": f"{stem}.png"})

    def finish(self, summary: dict[str, Any]) -> None:
        with replacing(self._folder / CONTACT_SHEET) as partial:
            stack(self._rows).save(partial, quality=92, subsampling=0, comment=SIGNATURE)
        for frame in [] if "lpips" in summary else self._frames:
            del frame["lpips"]
        with replacing(self._folder / METRICS) as partial:
            partial.write_text(json.dumps(summary | {"frames": self._frames}, indent=2) + "\n", encoding="utf-8")


def sheet_row(comparison: Comparison) -> Image.Image:
    """Photograph, render, error and depth, side by side."""
    score = comparison.score
    error = error_colors(comparison.render, comparison.photograph)
    if comparison.used is not None:
        error[~comparison.used] = 64
    depth = depth_colors(comparison.depth, *depth_range(comparison.depth))
    render_caption = "render" if score.psnr is None else f"render, {score.psnr:.2f} dB"
    columns = [
        (_shortened(score.name), comparison.photograph),
        (render_caption, comparison.render),
        ("error", error),
        ("depth", depth),
    ]
    tiles = [_tile(pixels) for _, pixels in columns]
    row = Image.new("RGB", (TILE * len(columns), _CAPTION + tiles[0].height), _PAPER)
    draw, font = ImageDraw.Draw(row), ImageFont.load_default(13)
    for column, ((caption, _), tile) in enumerate(zip(columns, tiles, strict=True)):
        draw.text((column * TILE + 4, 3), caption, _INK, font)
        row.paste(tile, (column * TILE, _CAPTION))
    return row


def stack(rows: list[Image.Image]) -> Image.Image:
    sheet, top = Image.new("RGB", (rows[0].width, sum(row.height for row in rows))), 0
    for row in rows:
        sheet.paste(row, (0, top))
        top += row.height
    return sheet


def _tile(pixels: Tensor) -> Image.Image:
    image = Image.fromarray(pixels.numpy())
    scale = TILE / max(image.size)
    size = max(round(image.width * scale), 1), max(round(image.height * scale), 1)
    return image.resize(size, Image.Resampling.LANCZOS)


def _shortened(name: str) -> str:
    name = "".join(letter if letter.isprintable() else "?" for letter in name)
    return name if len(name) <= 40 else "..." + name[-37:]
