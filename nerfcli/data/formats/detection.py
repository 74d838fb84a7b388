"""Which files are pose files, and of which format. It is quick: it looks at names, and at the text in a few files."""

import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from nerfcli import limits
from nerfcli.config import DataConfig
from nerfcli.data.formats.bundler import read_bundler, read_nvm
from nerfcli.data.formats.colmap.reader import find_models, read_colmap
from nerfcli.data.formats.finder import Finder
from nerfcli.data.formats.listing import Listing
from nerfcli.data.formats.meshroom import read_meshroom
from nerfcli.data.formats.metashape import read_metashape
from nerfcli.data.formats.opensfm import read_opensfm
from nerfcli.data.formats.phone_apps import read_polycam, read_record3d, read_scanner_app
from nerfcli.data.formats.reality_capture import read_reality_capture_csv, read_reality_capture_xmp
from nerfcli.data.formats.research_sets import read_dtu, read_llff, read_nerf_plus_plus, read_nsvf, read_scannet
from nerfcli.data.formats.transforms import read_transforms
from nerfcli.errors import UserError

Reader = Callable[[Path, DataConfig], Listing]
HEAD = 1 << 16  # bytes that are read of a file that only a wildcard brings up
MAX_TRIED = 30  # files of one pattern


@dataclass(frozen=True)
class Format:
    read: Reader
    places: str
    """Where its pose file lies in a capture's folder: patterns with spaces between them, the best first."""
    marks: bytes = b""
    """Regular expressions with spaces between them, which the file's text all matches."""
    names: str = ""
    """What else the file may be called, if the user names it."""
    per_frame: bool = False
    """Whether each frame has such a file. The first then stands for them all."""
    beside: str = ""
    """A folder that lies beside the file."""


def _unread(kind: str, places: str, remedy: str, marks: bytes = b"") -> Format:
    """Poses that have no reader are named, so that they are not silently found anew in other coordinates."""

    def refuse(path: Path, _: DataConfig) -> Listing:
        raise UserError(
            f"{path} is {kind}, which nerfcli does not read. {remedy} "
            "To find the poses anew, in other coordinates, run `nerfcli poses` on the photographs."
        )

    return Format(refuse, places, marks, per_frame=True)


COLMAP = Format(read_colmap, "", names="points3D.bin points3D.txt rigs.bin rigs.txt frames.bin frames.txt")
_ODDLY_NAMED = (
    Format(read_transforms, "transforms*.json"),
    Format(read_transforms, "*.json", rb'"(file_path|transform_matrix)"'),
    Format(read_colmap, "cameras.bin cameras.txt images.bin images.txt"),
)
# Those that hold a whole model. In Meshroom 2025, SfMExpanding may stand in for StructureFromMotion.
_MESHROOM_NODES = " ".join(
    f"{cache}{node}/*/cameras.sfm"
    for node in ("StructureFromMotion", "SfMExpanding", "SfMTransform")
    for cache in ("MeshroomCache/", "")
)
_CONVERT = "Convert it to a COLMAP model or a transforms.json."
FORMATS = (
    Format(read_transforms, "transforms_train.json transforms.json"),
    COLMAP,
    Format(read_llff, "poses_bounds.npy", names="*.npy"),
    Format(
        read_polycam,
        "keyframes/corrected_cameras/*.json keyframes/cameras/*.json corrected_cameras/*.json cameras/*.json",
        rb'"t_00"',
        per_frame=True,
    ),
    Format(read_record3d, "metadata.json metadata", rb'"poses" "(K|perFrameIntrinsicCoeffs)"', "*.json"),
    Format(read_scanner_app, "frame_*.json", rb'"cameraPoseARFrame"', per_frame=True),
    Format(read_metashape, "cameras.xml *.xml", rb"<chunk\b <sensors\b"),
    Format(read_reality_capture_xmp, "*.xmp images/*.xmp", rb"xcr:Rotation", per_frame=True),
    Format(read_reality_capture_csv, "*.csv", rb"(?i)#name\W{1,5}t?x\b|\bp[xy](_norm)?\W{1,5}p[xy]"),
    Format(
        read_meshroom,
        f"cameras.sfm {_MESHROOM_NODES} *.sfm sfm.json",
        rb'"viewId"',
        "*.json",
    ),
    Format(read_opensfm, "reconstruction.json opensfm/reconstruction.json", rb'"shots"', "*.json"),
    Format(read_bundler, "bundle/bundle.out *.out opensfm/bundle_r*.out", rb"#\sBundle\sfile"),
    Format(read_nvm, "*.nvm"),
    Format(read_dtu, "cameras.npz cameras_sphere.npz cameras_large.npz", names="*.npz"),
    Format(read_scannet, "intrinsic/intrinsic_color.txt intrinsic_color.txt intrinsics_color.txt"),
    Format(read_nsvf, "intrinsics.txt", beside="pose"),
    Format(read_nerf_plus_plus, "train/intrinsics/*.txt", per_frame=True),
)
UNREAD = (
    _unread("a Metashape project", "*.psx *.psz", "Export its cameras as XML, with File > Export > Export Cameras."),
    _unread(
        "a RealityCapture project", "*.rcproj *.rsproj *.rcalign *.rsalign", "Export its registration as XMP or CSV."
    ),
    _unread(
        "a Meshroom project",
        "*.mg sfm.abc sfmExpanded.abc",
        "Take the cameras.sfm of its node StructureFromMotion or SfMExpanding.",
    ),
    _unread("an OpenMVG scene", "sfm_data.json sfm_data.bin", "openMVG_main_openMVG2Colmap converts it."),
    _unread("a BlocksExchange file", "*.xml", _CONVERT, rb"<BlocksExchange"),
    _unread("Pix4D's calibration", "*_calibrated_camera_parameters.txt", _CONVERT),
    _unread("Stray Scanner's track", "odometry.csv", _CONVERT, rb"qx"),
    _unread("a TUM RGB-D track", "groundtruth.txt", _CONVERT),
    _unread("a pose of 7-Scenes, with no calibration", "*.pose.txt seq-*/*.pose.txt", _CONVERT),
    _unread("an MVSNet camera", "cams/*_cam.txt", _CONVERT),
    _unread("a Nerfies camera", "camera/*.json", _CONVERT, rb'"orientation"'),
    _unread("a kapture track", "sensors/trajectories.txt", "kapture_export_colmap.py converts it."),
    _unread("a Tanks and Temples track", "*_COLMAP_SfM.log", _CONVERT),
    _unread(
        "a Gaussian-splatting run's cameras", "cameras.json", "Name the capture that it came from.", rb'"img_name"'
    ),
)


class Candidate(NamedTuple):
    read: Reader
    files: list[Path]
    """One pose file, or the models of one COLMAP run."""


class Survey:
    """The pose files that a folder holds, the best first. Each kind is looked for once, when it is first asked for."""

    def __init__(self, folder: Path) -> None:
        self.folder, self.finder = folder, Finder(folder)

    @cached_property
    def contents(self) -> list[Path]:
        listed = self.finder.folder(self.finder.root)
        names = sorted(listed.files | listed.folders)
        return [self.folder / name for name in names if not name.startswith((".", "__MACOSX"))]

    @cached_property
    def usual(self) -> list[Candidate]:
        return self._find(FORMATS)

    @cached_property
    def oddly_named(self) -> list[Candidate]:
        """They are read only when named, since a camera path or an export looks the same."""
        return self._find(_ODDLY_NAMED)

    @cached_property
    def unread(self) -> list[Candidate]:
        return self._find(UNREAD)

    def _find(self, kinds: tuple[Format, ...]) -> list[Candidate]:
        found: dict[Path, Candidate] = {}
        for kind in kinds:
            for files in find_models(self.folder) if kind is COLMAP else ([file] for file in self._files(kind)):
                found.setdefault(files[0], Candidate(kind.read, files))
        return list(found.values())

    def _files(self, kind: Format) -> Iterator[Path]:
        finder = self.finder
        for pattern in kind.places.split():
            *parents, name = pattern.split("/")
            places = [finder.root]
            for part in parents:
                places = [inner for place in places for inner in finder.matching(place, part, folders=True)][:MAX_TRIED]
            files = islice((file for place in places for file in finder.matching(place, name)), MAX_TRIED)
            fitting = (file for file in files if _fits(kind, file, HEAD if "*" in name else limits.JSON_BYTES))
            for file in islice(fitting, 1 if kind.per_frame else None):
                yield self.folder / file.relative_to(finder.root)


def has_poses(folder: Path) -> bool:
    """Whether it has poses of any kind, usable or not."""
    with suppress(PermissionError):
        return bool((found := Survey(folder)).usual or found.unread or found.oddly_named)
    return False


def detect(file: Path) -> Candidate | None:
    """For a file that was named. One that has a format's marks need not lie in that format's folder."""
    path = PurePosixPath(file.absolute().as_posix().lower())
    for kind in (*_ODDLY_NAMED, *FORMATS, *UNREAD):
        patterns = f"{kind.places} {kind.names}".lower().split()
        is_named = any(path.match(pattern.rpartition("/")[2] if kind.marks else pattern) for pattern in patterns)
        if is_named and _fits(kind, file, limits.JSON_BYTES):
            return Candidate(kind.read, [file])
    return None


def _fits(kind: Format, file: Path, most: int) -> bool:
    if not (file.parent / kind.beside).is_dir():
        return False
    return not kind.marks or any(_has(kind.marks, file, size) for size in sorted({HEAD, most}))


def _has(marks: bytes, file: Path, size: int) -> bool:
    with suppress(OSError), file.open("rb") as opened:
        text = opened.read(size).replace(b"\0", b"")  # which makes UTF-16 look like ASCII
        # An empty file with a pose file's very name is one whose export failed, and its reader says so.
        return all(re.search(mark, text) for mark in marks.split()) or (not text and size > HEAD)
    return False
