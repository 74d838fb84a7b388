"""A ScanNet scan, as its SensReader exports it."""

from pathlib import Path

from nerfcli.config import DataConfig
from nerfcli.data.formats.conventions import HALF_PIXEL, MILLIMETRE
from nerfcli.data.formats.finder import Finder, home_of
from nerfcli.data.formats.listing import Listing, Shot
from nerfcli.data.formats.optics import Optics
from nerfcli.data.formats.pairing import in_place
from nerfcli.data.formats.plain_text import read_matrix, read_pose
from nerfcli.data.image_files import read_header
from nerfcli.errors import UserError

SENSORS = ((1296, 968), (640, 480))
OFF_CENTRE = 0.1  # of a side: farther than any principal point lies from the middle


def read_scannet(path: Path, config: DataConfig) -> Listing:
    """path: intrinsic_color.txt."""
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
