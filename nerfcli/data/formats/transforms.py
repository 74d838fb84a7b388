"""transforms.json in the dialects of Blender, instant-ngp and nerfstudio. The keys decide, not the file's name."""

import re
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy import ndarray as Array

from nerfcli.config import DataConfig
from nerfcli.data.formats.finder import Finder, Found, normalized
from nerfcli.data.formats.json_text import Keys, read_keys
from nerfcli.data.formats.listing import UNPOSED, Listing, Points, Shot, require_frame_count, some
from nerfcli.data.formats.optics import Optics
from nerfcli.data.formats.ply import read_ply_points
from nerfcli.data.formats.transforms_camera import has_pose, is_mitsuba, read_optics, read_pose
from nerfcli.data.image_files import read_header
from nerfcli.errors import UserError, log

SPLITS = ("train", "val", "test")
NERFSTUDIO_KEYS = ("camera_model", "applied_transform", "ply_file_path", "train_filenames", "colmap_im_id", "mask_path")
BLENDER_KEYS = {"camera_angle_x", "camera_angle_y", "frames"}
CALIBRATION_KEYS = {"fl_x", "fl_y", "cx", "cy", "w", "h", "camera_angle_x", "camera_angle_y", "k1", "k2", "p1", "p2"}
DEPTH_FLAG = "enable_depth_loading"
NGP_SCALE, NGP_OFFSET = 0.33, 0.5
MITSUBA_KEYS = {"scale": 0.66, "offset": 0.165}  # instant-ngp's defaults for Mitsuba's scenes


def split_files(path: Path) -> dict[str | None, Path]:
    """A file such as transforms_val.json and its siblings, by split. Any other file stands alone."""
    if not (match := re.fullmatch(r"(.*_)(?:train|val|test)(\.json)", path.name)):
        return {None: path}
    siblings = {split: path.with_name(f"{match[1]}{split}{match[2]}") for split in SPLITS}
    return {split: sibling for split, sibling in siblings.items() if sibling.is_file()}


def read_transforms(path: Path, config: DataConfig) -> Listing:
    files = split_files(path)
    source = next(iter(files.values()))
    finder = Finder(source.parent)
    tops = {split: read_keys(file) for split, file in files.items()}
    frames = [(split, top, frame) for split, top in tops.items() for frame in _frames(top)]
    require_frame_count(len(frames), source)

    written = [frame.text("file_path") for _, _, frame in frames]
    named = [_find_image(finder, name) for name in written]
    chosen = config.images and finder.chosen_folder("--data.images", config.images)
    if not chosen and not any(named) and (chosen := _reduced_copies(finder, written)):
        log.info(f"The images that {source} lists are not there, so their reduced copies in {chosen}/ are taken.")
    images = finder.counterparts(written, chosen) if chosen else finder.settle(written, named)
    some_are_posed = any(has_pose(frame) for _, _, frame in frames)
    shots = []
    for (split, top, frame), name, image, original in zip(frames, written, images, named, strict=True):
        optics = read_optics(top, frame)
        if image and chosen and optics.needs_size:
            optics = _at_original_size(optics, original, frame, chosen)
        sides = _side_files(finder, image, frame, _depth_key(top, frame, config)) if image else {}
        pose = UNPOSED if some_are_posed and not has_pose(frame) else read_pose(top, frame)
        shots.append(Shot(name, pose, optics, split, image, sides))
    _warn_of_unused_keys([keys for _, top, frame in frames for keys in (top, frame)])
    if lacking := [shot.written for shot in shots if "depth" in shot.sides and not shot.sides["depth"]]:
        log.warning(f"The depth image is missing for {some(lacking)}. Those frames are used without depth.")
    with_depth = ((top, frame) for _, top, frame in frames if "depth_path" in frame)
    if any(top.flag(DEPTH_FLAG, default=True) and not _depth_key(top, frame, config) for top, frame in with_depth):
        log.info("The depth in `depth_path` is unused, as its unit is not stated. --data.depth-scale gives it.")

    top = next(iter(tops.values()))
    top = Keys(MITSUBA_KEYS | top.values, top.place) if is_mitsuba(top) else top
    cloud = _point_cloud(finder, top)
    return Listing(
        source=source,
        format=_dialect(top, [frame for _, _, frame in frames[:1]]),
        finder=finder,
        shots=_with_named_splits(shots, top),
        other_files=[*files.values(), *([cloud] if cloud else []), *_other_pictures(finder, frames)],
        points=Points(read_ply_points(cloud)) if cloud else None,
        depth_scale=top.number("integer_depth_scale", 0) if "integer_depth_scale" in top else None,
        transparent_colors=(0,) * top.flag("black_transparent") + (255,) * top.flag("white_transparent"),
        box=_box(top),
        # instant-ngp reorders the axes of `up` even where, as for Mitsuba, it leaves the world's alone.
        up=np.roll(top.numbers("up", 3), -is_mitsuba(top)) if "up" in top else None,
        extras=assumed_extras(source) | _extras(top),
    )


def _frames(top: Keys) -> list[Keys]:
    if "frames" not in top:
        raise UserError(f"{top.place} has no `frames`, so it lists no pictures. Export the poses again.")
    require_frame_count(len(top.items("frames")), top.place)
    frames = [Keys(frame, f"{top.place}, frame {number}") for number, frame in enumerate(top.items("frames"), 1)]
    if "n_frames" in top or "sharpness_discard_threshold" in top:
        frames.sort(key=lambda frame: re.sub("[0-9]+", lambda digits: digits[0].zfill(20), frame.text("file_path")))
        kept = _sharp(frames[: int(top.number("n_frames", 0))] if "n_frames" in top else frames, top)
        if len(kept) < len(frames):
            log.info(f"{top.place} keeps {len(kept):,} of its {len(frames):,} frames, by `n_frames` or by sharpness.")
        return kept
    return frames


def _sharp(frames: list[Keys], top: Keys) -> list[Keys]:
    if "sharpness_discard_threshold" not in top or not all("sharpness" in frame for frame in frames):
        return frames
    threshold = top.number("sharpness_discard_threshold")
    sharpness = [frame.number("sharpness") for frame in frames]
    around = [sharpness[max(index - 3, 0) : index + 4] for index in range(len(frames))]
    return [
        frame
        for frame, own, near in zip(frames, sharpness, around, strict=True)
        if threshold <= 0 or own > threshold * sum(near) / len(near)
    ]


def _find_image(finder: Finder, written: str) -> Found | None:
    if found := finder.find(written):
        return found
    # A bare name, or a path through folders that the capture does not have.
    parts = normalized(written).split("/")
    if len(parts) > 1 and parts[-2] in finder.folder(finder.root).folders:
        return None
    found = finder.at(f"images/{parts[-1]}")
    return found and Found(found.path, guessed=True)


def _reduced_copies(finder: Finder, written: list[str]) -> str | None:
    """nerfstudio's folders of copies are all that many shared captures have."""
    own = [copy for name in written[:1] for copy in finder.copies(normalized(name).partition("/")[0])]
    return next((copy for copy in own + finder.copies("images") if any(finder.counterparts(written, copy))), None)


def _at_original_size(optics: Optics, original: Found | None, frame: Keys, chosen: str) -> Optics:
    if original is None:
        raise UserError(
            f"{frame.place} has a focal length or a centre in pixels, but no `w` and `h`, and its own image is "
            f"missing, so they cannot be scaled to the pictures in {chosen}/. Add `w` and `h`."
        )
    header = read_header(original.path)
    return replace(optics, width=header.width, height=header.height)


def _side_files(finder: Finder, image: Path, frame: Keys, depth_key: str | None) -> dict[str, Path | None]:
    beside = finder.folder(image.parent).files
    alpha = f"{image.name}.alpha{image.suffix}"
    alpha = alpha if alpha in beside else f"{image.stem}.alpha{image.suffix}"
    names = {"dynamic_mask": f"dynamic_mask_{image.stem}.png", "alpha": alpha}
    mask = _beside(finder, image, frame.text("mask_path"), "masks") if "mask_path" in frame else None
    if "mask_path" in frame and mask is None:
        raise UserError(
            f"{frame.place}: the mask {frame.text('mask_path')[-200:]} is missing. Restore it, or remove `mask_path`."
        )
    if mask == image:
        raise UserError(f"{frame.place}: `mask_path` names the photograph itself. For its alpha: --data.alpha ignore.")
    sides = {kind: image.with_name(name) for kind, name in names.items() if name in beside} | {"ignore_mask": mask}
    return sides | ({"depth": _beside(finder, image, frame.text(depth_key), "depths")} if depth_key else {})


def _beside(finder: Finder, image: Path, written: str, kind: str) -> Path | None:
    """A mask or a depth image, or else its copy in a folder such as masks_4/."""
    found = finder.find(written)
    if found is None:
        own = normalized(written).partition("/")[0]
        copies = (copy for name in (own, kind) for copy in finder.copies(name) if re.search("_[0-9]+$", copy))
        found = next(filter(None, (finder.counterpart(written, copy) for copy in copies)), None)
    return None if found is None or (found.guessed and found.path == image) else found.path


def _depth_key(top: Keys, frame: Keys, config: DataConfig) -> str | None:
    if not top.flag(DEPTH_FLAG, default=True):
        return None
    if "depth_file_path" in frame:
        return "depth_file_path"
    has_unit = "integer_depth_scale" in top or config.depth_scale is not None
    return "depth_path" if "depth_path" in frame and has_unit else None


def _other_pictures(finder: Finder, frames: list[tuple[str | None, Keys, Keys]]) -> list[Path]:
    """What frames name under keys such as `depth_path` and `normal_path`, whether or not it is used."""
    items = (item for _, _, frame in frames for item in frame.values.items() if isinstance(item[1], str))
    found = (finder.find(value) for key, value in items if key.endswith("_path") and key != "file_path")
    return [each.path for each in found if each]


def _warn_of_unused_keys(objects: list[Keys]) -> None:
    if nulls := sorted({key for keys in objects for key in keys.nulls} & CALIBRATION_KEYS):
        log.warning(f"Some of the cameras' values are null, and count as left out: {', '.join(nulls)}.")
    if any("rolling_shutter" in keys or "transform_matrix_end" in keys for keys in objects):
        log.warning("A rolling shutter and motion within a frame are not modelled: each frame has one pose.")
    if any("fisheye_crop_radius" in keys for keys in objects):
        log.warning("`fisheye_crop_radius` is not applied. A black rim is left out, and any other needs `mask_path`.")


def _with_named_splits(shots: list[Shot], top: Keys) -> list[Shot]:
    """nerfstudio's lists of names. A frame that is in several of them is listed once for each."""
    lists = {split: top.items(f"{split}_filenames") for split in SPLITS if f"{split}_filenames" in top}
    named = {split: {normalized(str(name)) for name in names} for split, names in lists.items()}
    if not any(named.values()) or any(shot.split for shot in shots):
        return shots
    known = {normalized(shot.written) for shot in shots}
    for split, names in named.items():
        if unknown := sorted(names - known):
            log.warning(f"{top.place}: `{split}_filenames` has names that no `file_path` matches: {some(unknown)}.")
    named.setdefault("train", known.difference(*named.values()))
    if unlisted := sorted(known.difference(*named.values())):
        log.info(f"Left out, since no split of {top.place} names them: {some(unlisted)}")
    return [replace(shot, split=split) for shot in shots for split in named if normalized(shot.written) in named[split]]


def _point_cloud(finder: Finder, top: Keys) -> Path | None:
    if "ply_file_path" in top:
        if found := finder.find(top.text("ply_file_path")):
            return found.path
        log.warning(f"{top.place}: the points {top.text('ply_file_path')[-200:]} are missing, and are done without.")
    return None


def _dialect(top: Keys, first_frame: list[Keys]) -> str:
    if any(key in keys for keys in (top, *first_frame) for key in NERFSTUDIO_KEYS):
        return "nerfstudio"
    return "Blender" if "camera_angle_x" in top and top.values.keys() <= BLENDER_KEYS else "instant-ngp"


def _offset(top: Keys) -> list[float]:
    return top.numbers("offset", 3) if isinstance(top.values["offset"], list) else [top.number("offset")] * 3


def _box(top: Keys) -> Array | None:
    """instant-ngp's cube, in the file's units."""
    if not any(key in top for key in ("aabb", "aabb_scale", "scale", "offset")):
        return None
    if "aabb" in top:
        return np.reshape(top.numbers("aabb", 6), (2, 3))
    scale = top.number("scale", 1e-15, 1e15, default=NGP_SCALE)
    side = top.number("aabb_scale", 0, 1e15, default=1)
    offsets = _offset(top) if "offset" in top else [NGP_OFFSET] * 3
    return np.array([[(0.5 + sign * side / 2 - offset) / scale for offset in offsets] for sign in (-1, 1)])


def assumed_extras(source: Path) -> dict[str, Any]:
    """nerfstudio's converter once turned COLMAP's axes without a record of it, and its reader still allows for that."""
    is_converted = source.suffix == ".json" and (source.parent / "colmap/sparse/0").is_dir()
    turn = [[0.0, 1.0, 0.0, 0.0], [1.0, 0.0, 0.0, 0.0], [0.0, 0.0, -1.0, 0.0]]
    return {"applied_transform": turn} if is_converted else {}


def _extras(top: Keys) -> dict[str, Any]:
    readers = {
        "scale": lambda: top.number("scale", 0),
        "offset": lambda: _offset(top),
        "aabb": lambda: np.reshape(top.numbers("aabb", 6), (2, 3)).tolist(),
        "applied_transform": lambda: _rows(top, "applied_transform"),
        "applied_scale": lambda: top.number("applied_scale"),
        "orientation_override": lambda: top.text("orientation_override"),
    }
    mitsuba = {"from_mitsuba": True} if is_mitsuba(top) else {}
    return {key: read() for key, read in readers.items() if key in top} | mitsuba


def _rows(top: Keys, key: str) -> list[list[float]]:
    """The first three rows of a matrix that has three or four."""
    count = 16 if len(top.items(key)) in (4, 16) else 12
    return np.reshape(top.numbers(key, count), (-1, 4))[:3].tolist()
