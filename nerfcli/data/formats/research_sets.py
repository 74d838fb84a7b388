"""The layouts in which research data sets are shared: LLFF, DTU, NSVF, NeRF++ and ScanNet."""

import re
import zipfile
from pathlib import Path
from tokenize import TokenError

import numpy as np
from numpy import ndarray as Array

from nerfcli.config import DataConfig
from nerfcli.data.formats.finder import Finder, home_of
from nerfcli.data.formats.listing import HALF_PIXEL, MILLIMETRE, UNPOSED, Listing, Shot, require_frame_count
from nerfcli.data.formats.optics import Optics, Term
from nerfcli.data.formats.pairing import in_place
from nerfcli.data.formats.plain_text import read_matrix, read_pose, read_rows
from nerfcli.data.image_files import read_header
from nerfcli.errors import UserError

SENSORS = ((1296, 968), (640, 480))
OFF_CENTRE = 0.1  # of a side: farther than any principal point lies from the middle


def read_llff(path: Path, config: DataConfig) -> Listing:
    """poses_bounds.npy has one row for each image, in the order of their names."""
    rows = _read_rows(path)
    finder = Finder(path.parent)
    folder = finder.images_folder(config.images)
    if folder is None:
        raise UserError(f"{path} has no pictures in images/ or images_N/ beside it. Name their folder: --data.images.")
    inside = finder.folder(finder.root / folder)
    names = (
        inside.pictures if len(inside.pictures) == len(rows) else inside.photographs or finder.pictures_under(folder)
    )
    if len(names) != len(rows):
        raise UserError(
            f"{path} has {len(rows):,} poses, but {folder}/ has {len(names):,} pictures. The poses have no names, so "
            "they cannot be paired. Restore the pictures that were posed, and only those, or use the COLMAP model."
        )
    shots = []
    for name, row in zip(names, rows, strict=True):
        down, right, back, position, (height, width, focal) = row[:15].reshape(3, 5).T
        pose = np.stack([right, down, -back, position], axis=1)
        optics = Optics(width=float(width), height=float(height), fx=float(focal), fy=float(focal))
        image = finder.root / folder / name
        shots.append(Shot(f"{folder}/{name}", pose, optics, image=image, depth_bounds=(row[15], row[16])))
    return Listing(path, "LLFF", finder, shots)


def _read_rows(path: Path) -> Array:
    try:
        # Mapping holds the declared shape against the file's length, and allocates nothing.
        rows = np.lib.format.open_memmap(path, "r")
    except (ValueError, OverflowError, SyntaxError, TypeError, TokenError) as error:
        raise UserError(f"{path} is not a whole .npy array of numbers. Copy or export it again.") from error
    if rows.ndim != 2 or rows.shape[1] != 17 or rows.dtype.kind not in "fiu":
        raise UserError(f"{path} holds {rows.dtype} of shape {rows.shape}, but LLFF's poses are N rows of 17 numbers.")
    require_frame_count(len(rows), path)
    return np.array(rows, np.float64)


def read_dtu(path: Path, config: DataConfig) -> Listing:
    """The cameras.npz in which IDR and NeuS keep DTU's scans. See IDR's DATA_CONVENTION.md."""
    matrices, finder = _read_matrices(path), Finder(path.parent)
    count = 1 + max((int(key[10:]) for key in matrices if key.startswith("world")), default=-1)
    folder = "image" if finder.place("image") else finder.images_folder(None) or "image"
    pictures, masks = (finder.folder(finder.root / name).pictures for name in (folder, "mask"))
    for name, found in (folder, pictures), ("mask", masks or pictures):
        if len(found) != count:
            raise UserError(
                f"{path} has {count:,} cameras, but {name}/ has {len(found):,} pictures. "
                "They are paired by their order, so restore those that were posed, and only those."
            )
    shots = [
        Shot(
            f"{folder}/{picture}",
            *_camera(matrices.get(f"world_mat_{index}", UNPOSED)[:3]),
            sides={"empty_mask": finder.root / "mask" / masks[index]} if masks else {},
        )
        for index, picture in enumerate(pictures)
    ]
    sphere = matrices.get("scale_mat_0")  # from the unit sphere round the object to the world
    box = None if sphere is None else sphere[:3, 3] + np.outer([-1, 1], np.linalg.norm(sphere[:3, :3], axis=1))
    return in_place(Listing(path, "DTU", finder, shots, box=box), config)


def _read_matrices(path: Path) -> dict[str, Array]:
    matrices = {}
    try:
        with zipfile.ZipFile(path) as archive:
            names = [
                name for name in archive.namelist() if re.fullmatch(r"(world_mat_[0-9]{1,9}|scale_mat_0)\.npy", name)
            ]
            require_frame_count(len(names) - 1, path)
            for name in names:
                with archive.open(name) as file:
                    # The header alone first, since numpy allocates whatever shape it states.
                    np.lib.format.read_magic(file)
                    shape, _, dtype = np.lib.format.read_array_header_1_0(file)
                    if shape not in ((3, 4), (4, 4)) or dtype.kind not in "fiu":
                        raise ValueError(f"{name} holds {dtype} of shape {shape}")
                    file.seek(0)
                    matrices[name.removesuffix(".npy")] = np.lib.format.read_array(file).astype(np.float64)
    except UserError:
        raise
    except Exception as error:  # zipfile and numpy report damage with many types of exception
        raise UserError(f"{path} is not a whole .npz file of 4x4 matrices: {error!s:.200}. Copy it again.") from error
    if not any(key.startswith("world") for key in matrices):
        raise UserError(f"{path} has no `world_mat_0`, so it is not a cameras.npz as IDR and NeuS keep it.")
    return matrices


def _camera(projection: Array) -> tuple[Array, Optics]:
    """Splits K [R | t] by an RQ decomposition, which is a QR decomposition with the rows reversed."""
    determinant = np.linalg.det(projection[:, :3])
    if not (np.isfinite(projection).all() and 0 < abs(determinant) < np.inf):
        return UNPOSED, Optics()
    projection = projection * np.sign(determinant)
    orthogonal, triangular = np.linalg.qr(projection[::-1, :3].T)
    calibration, to_camera = triangular.T[::-1, ::-1], orthogonal.T[::-1]
    signs = np.sign(calibration.diagonal())
    (fx, skew, cx), (_, fy, cy), _ = (calibration * signs / abs(calibration[2, 2])).tolist()
    pose = np.column_stack([to_camera.T * signs, np.linalg.solve(projection[:, :3], -projection[:, 3])])
    dropped = (Term("the skew", np.divide(skew, fx), 1),)
    return pose, Optics(fx=fx, fy=fy, cx=cx + HALF_PIXEL, cy=cy + HALF_PIXEL, dropped=dropped)


def read_nsvf(path: Path, config: DataConfig) -> Listing:
    """Tanks and Temples and BlendedMVS are shared in these folders. path: intrinsics.txt."""
    finder, optics = Finder(path.parent), _optics(path)
    files = finder.matching(finder.root / "pose", "*.txt")
    # Real scenes have no third part, and are scored on their second.
    splits = {"0_": "train", "1_": "val" if any(file.name.startswith("2_") for file in files) else "test", "2_": "test"}
    shots = []
    for file in files:
        sides = {"empty_mask": finder.picture(f"mask/{file.stem}")}
        shots.append(Shot(f"rgb/{file.stem}", read_pose(file), optics, splits.get(file.name[:2]), sides=sides))
    box = None
    if box_file := finder.exactly("bbox.txt"):
        files.append(box_file)
        corners = [value for row in read_rows(box_file) for value in row][:6]
        box = np.reshape(corners, (2, 3)) if len(corners) == 6 else None
    return in_place(Listing(path, "NSVF", finder, shots, files, box=box), config)


def read_nerf_plus_plus(path: Path, config: DataConfig) -> Listing:
    """path: any file in train/intrinsics/."""
    finder, shots, files = Finder(path.resolve().parent.parent.parent), [], []
    for folder, split in ("train", "train"), ("validation", "val"), ("test", "test"):
        for file in finder.matching(finder.root / folder / "pose", "*.txt"):
            if (lens := finder.exactly(f"{folder}/intrinsics/{file.name}")) is None:
                raise UserError(f"{file} has no file of its name in {folder}/intrinsics/. Copy the capture again.")
            shots.append(Shot(f"{folder}/rgb/{file.stem}", read_pose(file), _optics(lens), split))
            files += [file, lens]
    return in_place(Listing(path, "NeRF++", finder, shots, files), config)


def _optics(path: Path) -> Optics:
    """A matrix, or else f, cx and cy first on the first line."""
    rows = read_rows(path)
    if rows and len(rows[0]) in (3, 4) and [len(row) for row in rows] not in ([3] * 3, [4] * 3, [4] * 4):
        return Optics(fx=rows[0][0], cx=rows[0][1], cy=rows[0][2])
    (fx, _, cx, *_), (_, fy, cy, *_), *_ = read_matrix(path)
    return Optics(fx=fx, fy=fy, cx=cx, cy=cy)


def read_scannet(path: Path, config: DataConfig) -> Listing:
    """As its SensReader exports a scan. path: intrinsic_color.txt."""
    finder, depth_file = Finder(home_of(path, "intrinsic")), path.resolve().parent / path.name.replace("color", "depth")
    # The export can shrink pictures, and stretch them a little, without changing their camera.
    width, height = _size_on_disk(finder, "color")
    fx, fy, cx, cy = _fractions(path, (width, height))
    optics = Optics(width=width, height=height, fx=fx * width, fy=fy * height, cx=cx * width, cy=cy * height)
    files, shots, window = finder.matching(finder.root / "pose", "*.txt"), [], None
    if depth_file.is_file():
        depth = _fractions(depth_file, _size_on_disk(finder, "depth"))
        across, down = depth[0] / fx, depth[1] / fy
        window = (across, down, depth[2] - across * cx, depth[3] - down * cy)
    for file in files:
        sides = {"depth": finder.picture(f"depth/{file.stem}.png"), "depth_window": window}
        shots.append(Shot(f"color/{file.stem}.jpg", read_pose(file), optics, sides=sides))
    files += [depth_file] * bool(window)
    return in_place(Listing(path, "ScanNet", finder, shots, files, depth_scale=MILLIMETRE), config)


def _size_on_disk(finder: Finder, folder: str) -> tuple[int, int]:
    pictures = finder.folder(finder.root / folder).pictures
    return read_header(finder.root / folder / pictures[0])[:2] if pictures else SENSORS[0]


def _fractions(path: Path, on_disk: tuple[int, int]) -> tuple[float, float, float, float]:
    """fx, fy, cx and cy as fractions of the sides. The principal point shows which size they are pixels of."""
    (fx, _, cx, *_), (_, fy, cy, *_), *_ = read_matrix(path)
    for width, height in on_disk, *SENSORS:
        if abs(cx / width - 0.5) < OFF_CENTRE and abs(cy / height - 0.5) < OFF_CENTRE and fx > 1 and fy > 1:
            return fx / width, fy / height, (cx + HALF_PIXEL) / width, (cy + HALF_PIXEL) / height
    raise UserError(
        f"The camera in {path} fits neither its pictures, of {on_disk[0]}x{on_disk[1]}, nor ScanNet's sensors. "
        "Export the scan again, at its own size."
    )
