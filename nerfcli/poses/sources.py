"""Finding the video or the photographs in what a user names."""

import hashlib
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from nerfcli import limits
from nerfcli.errors import UserError
from nerfcli.files import natural_order
from nerfcli.poses import report
from nerfcli.poses.settings import MIN_IMAGES
from nerfcli.signature import is_ours

_VIDEOS = {".mp4", ".mov", ".m4v", ".mkv", ".webm", ".avi", ".mts", ".m2ts", ".mpg", ".mpeg", ".3gp", ".wmv"}
_PHOTOGRAPHS = {".jpg", ".jpeg", ".heic", ".heif", ".hif", ".avif", ".png", ".tif", ".tiff", ".webp", ".bmp"}
# What the 360 cameras of Insta360, GoPro and DJI record.
_UNSTITCHED = {".insv", ".insp", ".360", ".osv"}
_RAW = {".dng", ".cr2", ".cr3", ".nef", ".arw", ".raf", ".orf", ".rw2"}
_NOT_PHOTOGRAPHS = re.compile(r"\..*|__MACOSX|@eaDir|_?(masks?|depths?|confidence)(_\d+)?|images_\d+", re.IGNORECASE)
_SIDE_MARK = re.compile(r"[._ -](mask|depth|alpha|conf)$|^(dynamic_mask|mask|depth|conf)[._ -]")
_MARKS_OF_OUR_OUTPUT = {report.FILE_NAME, "checkpoint.safetensors"}


@dataclass(frozen=True)
class Source:
    """Videos and photographs, in the order of their names."""

    folder: Path
    files: list[Path]
    side_files: tuple[Path, ...] = ()
    """The masks, depth and alpha images that lie among the photographs."""

    @property
    def videos(self) -> list[Path]:
        return [file for file in self.files if is_video(file)]

    @property
    def photographs(self) -> list[Path]:
        return [file for file in self.files if not is_video(file)]

    def __str__(self) -> str:
        return str(self.files[0] if len(self.files) == 1 else self.folder)

    def fingerprint(self) -> str:
        """The same for the same files wherever they have moved, and quick however large they are."""
        digest = hashlib.sha256()
        for path in self.files:
            with path.open("rb") as file:
                digest.update(b"%d " % path.stat().st_size + file.read(1 << 16))
        return digest.hexdigest()


def is_video(path: Path) -> bool:
    return path.suffix.lower() in _VIDEOS and not path.is_dir()


def needs_poses(data: Path) -> bool:
    """Whether `data` is a video, or a folder of pictures that has no pose file."""
    from nerfcli.data.formats.detection import has_poses  # the readers load torch, which `poses --help` must not

    if not data.is_dir():
        return is_video(data) or data.suffix.lower() in _UNSTITCHED
    if has_poses(data):
        return False
    folders, has_pictures = set(), False
    for file in _files_under(data):
        folders.add(file.parent)
        has_pictures |= file.suffix.lower() in _PHOTOGRAPHS | _VIDEOS | _RAW | _UNSTITCHED
    return has_pictures and not any(map(has_poses, folders))


def find_source(path: Path) -> Source:
    if not path.exists():
        raise UserError(f"{path} does not exist. Name a video, or a folder of photographs.")
    if not path.is_dir():
        if path.suffix.lower() in _UNSTITCHED:
            raise unstitched(path)
        if not (is_video(path) and path.is_file()):
            raise UserError(
                f"{path} is not a video ({', '.join(sorted(_VIDEOS))}). For photographs, name their folder."
            )
        return Source(path.parent, [path])
    folder = path / "images" if (path / "images").is_dir() else path
    files = [file for file in _files_under(folder) if file.is_file()]
    # An export may lie among the footage that it was made from.
    files = [file for file in files if not (file.suffix.lower() in (".mp4", ".png") and is_ours(file))] or files
    files.sort(key=lambda file: (natural_order(file.as_posix()), file))  # as they were taken
    photographs, videos, raw, spheres = (
        [file for file in files if file.suffix.lower() in kind] for kind in (_PHOTOGRAPHS, _VIDEOS, _RAW, _UNSTITCHED)
    )
    side_files = _side_files(photographs)
    photographs = [file for file in photographs if file not in side_files]
    if len(photographs) > limits.POSED_IMAGES:
        raise UserError(f"{folder} has {len(photographs):,} photographs, past the limit of {limits.POSED_IMAGES:,}.")
    if len(photographs) >= MIN_IMAGES:
        # A phone saves a short clip beside each live photograph, under its name.
        stills = {(file.parent, file.stem.casefold()) for file in photographs}
        videos = [file for file in videos if (file.parent, file.stem.casefold()) not in stills]
    if videos or len(photographs) >= MIN_IMAGES:
        return Source(folder, videos + photographs, tuple(sorted(side_files)))
    if spheres:
        raise unstitched(spheres[0])
    if raw:
        raise UserError(f"{folder} has raw files, such as {min(raw).name}. Export them as JPEG, all developed alike.")
    raise UserError(
        f"{folder} has {len(photographs)} photographs, but poses need at least {MIN_IMAGES}. Take 30 or more."
    )


def unstitched(what: object) -> UserError:
    return UserError(
        f"{what} is from a 360 camera, and its two fisheye pictures are not stitched. "
        "Export it from the camera's own app as an equirectangular video or photographs, and give those."
    )


def _side_files(pictures: list[Path]) -> set[Path]:
    """Those named after a picture beside them, such as a_mask.png, a.depth.png or a.jpg.png after a.jpg."""
    names = {(file.parent, file.name.casefold()) for file in pictures}
    owners = names | {(file.parent, file.stem.casefold()) for file in pictures}

    def has_an_owner(file: Path) -> bool:
        owner, marks = _SIDE_MARK.subn("", file.stem.casefold(), count=1)
        return (file.parent, owner) in (owners if marks else names)

    return set(filter(has_an_owner, pictures))


def _files_under(top: Path) -> Iterator[Path]:
    """Without hidden files, masks, reduced copies, or runs and captures that were written among the photographs."""
    entries = 0
    for folder, subfolders, names in os.walk(top):
        entries += len(subfolders) + len(names)
        if Path(folder) != top and _MARKS_OF_OUR_OUTPUT & set(names):
            subfolders.clear()
            continue
        subfolders[:] = [name for name in subfolders if not _NOT_PHOTOGRAPHS.fullmatch(name)]
        yield from (Path(folder, name) for name in names if not name.startswith("."))
        if entries > limits.FRAMES:
            raise UserError(f"{top} holds over {limits.FRAMES:,} files. Name the folder of a single capture.")
