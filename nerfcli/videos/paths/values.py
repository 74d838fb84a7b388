"""The values that the formats of path files have in common, checked."""

import numpy as np

from nerfcli import limits
from nerfcli.data.formats.json_text import Keys, flattened
from nerfcli.errors import UserError
from nerfcli.videos.paths.path import FPS

FARTHEST = 1e15


def entries(top: Keys, key: str) -> list[Keys]:
    """The cameras listed under `key`."""
    items = top.items(key)
    if not 1 <= len(items) <= limits.VIDEO_FRAMES:
        raise UserError(
            f"{top.place}: `{key}` lists {len(items):,} cameras, but must list 1 to {limits.VIDEO_FRAMES:,}."
        )
    return [Keys(item, f"{top.place}, camera {number}") for number, item in enumerate(items, 1)]


def vector(keys: Keys, key: str, count: int = 3) -> np.ndarray:
    values = np.array(keys.numbers(key, count))
    if np.abs(values).max() > FARTHEST:
        raise keys.mistake(key, f"made of numbers no larger than {FARTHEST:g}")
    return values


def lengths(keys: Keys, key: str) -> np.ndarray:
    if (values := vector(keys, key)).min() <= 0:
        raise keys.mistake(key, "three lengths above 0")
    return values


def pose(keys: Keys, key: str) -> np.ndarray:
    """[3, 4], from three or four rows of four numbers. Rounding in the rotation is undone."""
    matrix = vector(keys, key, 12 if len(flattened(keys.values.get(key))) == 12 else 16).reshape(-1, 4)
    left, stretch, right = np.linalg.svd(matrix[:3, :3])
    transposed = len(matrix) == 4 and np.abs(matrix[3, :3]).max() > 1e-3
    if transposed or stretch[2] < 0.9 * stretch[0] or np.linalg.det(matrix[:3, :3]) <= 0:
        raise keys.mistake(key, "a rotation with a position in its last column, row after row")
    return np.column_stack([left @ right, matrix[:3, 3]])


def size(keys: Keys, width: str, height: str, default: tuple[int, int]) -> tuple[int, int]:
    if width not in keys and height not in keys:
        return default
    across, down = (round(keys.number(key, 0.5, limits.RENDER_SIDE + 0.5)) for key in (width, height))
    return across, down


def field_of_view(keys: Keys) -> float:
    return keys.number("fov", 1e-3, 180)


def frames_in(seconds: float, fps: float = FPS) -> int:
    return max(1, round(seconds * fps))
