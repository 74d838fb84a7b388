"""Finding the files that a pose file names, after they have been moved, converted or copied between systems."""

import fnmatch
import os
import posixpath
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from nerfcli.errors import UserError, log

# Where an extension is left out and several fit, the earliest wins.
PICTURES: tuple[str, ...] = (".png", ".jpg", ".jpeg", ".bmp", ".gif", ".tga", ".pnm", ".ppm", ".pgm", ".psd")
PICTURES += (".exr", ".tif", ".tiff", ".webp", ".heic", ".heif", ".avif")
LONGEST_TAIL = 12  # folders
# A word in a picture's name that makes it a mask, a depth image or the like.
_NO_PHOTOGRAPH = re.compile(
    r"(^|[._ -])(mask|depth|conf|confidence|normal|disp|alpha|thumb|thumbnail|textured)[._ -]", re.IGNORECASE
)


def normalized(written: str) -> str:
    """A path from any system, with forward slashes and no needless dots."""
    return posixpath.normpath(written.replace("\\", "/"))


def folded(name: str) -> str:
    """What Windows and macOS take to be the same name."""
    return unicodedata.normalize("NFC", name).casefold()


def home_of(file: Path, wrapper: str) -> Path:
    """A file's folder, or the one above it if that folder is called `wrapper`."""
    folder = file.resolve().parent
    return folder.parent if folder.name == wrapper else folder


def _is_file(entry: os.DirEntry) -> bool:
    """Only a link costs a question to the system, and one that leads nowhere is no error."""
    return Path(entry).is_file() if entry.is_symlink() else entry.is_file()


class Folder:
    """A folder's contents, listed once, so that a look-up costs the same however many files there are."""

    def __init__(self, path: str) -> None:
        try:
            with os.scandir(path) as entries:
                is_file = {entry.name: _is_file(entry) for entry in entries}
        except PermissionError:
            raise
        except (OSError, ValueError):
            is_file = {}
        self.files = {name for name in is_file if is_file[name]}
        self.folders = set(is_file) - self.files

    @cached_property
    def pictures(self) -> list[str]:
        """Sorted by code point, without hidden files."""
        return sorted(name for name in self.files if name.lower().endswith(PICTURES) and not name.startswith("."))

    @cached_property
    def photographs(self) -> list[str]:
        """Without the masks and depth images that lie among them. If all have such names, it is their subject's."""
        return [name for name in self.pictures if not _NO_PHOTOGRAPH.search(name)] or self.pictures

    @cached_property
    def by_folded_name(self) -> dict[str, list[str]]:
        names = defaultdict(list)
        for name in self.files | self.folders:
            names[folded(name)].append(name)
        return dict(names)

    def spelled(self, name: str, among: set[str]) -> str | None:
        if name in among:
            return name
        alike = [other for other in self.by_folded_name.get(folded(name), ()) if other in among]
        return alike[0] if len(alike) == 1 else None

    def completed(self, name: str) -> Iterator[str]:
        """The pictures that are called `name` plus an extension."""
        return filter(None, (self.spelled(name + suffix, self.files) for suffix in PICTURES))


class Found(NamedTuple):
    path: Path
    guessed: bool


def unshared(written: Sequence[str], found: Sequence[Found | None]) -> list[Path | None]:
    claims = defaultdict(set)
    for name, match in zip(written, found, strict=True):
        if match:
            claims[match.path].add(normalized(name))
    return [match.path if match and not (match.guessed and len(claims[match.path]) > 1) else None for match in found]


class Finder:
    def __init__(self, root: Path) -> None:
        self.root = root.resolve()
        self._folders: dict[str, Folder] = {}
        self._places: dict[str, Path | None] = {}

    def folder(self, path: Path) -> Folder:
        if (key := str(path)) not in self._folders:
            self._folders[key] = Folder(key)
        return self._folders[key]

    def find(self, written: str, inside: str = "") -> Found | None:
        """The file that `written` means, starting from the folder `inside` of the capture."""
        written = normalized(written)
        path = posixpath.join(inside, written)
        if found := self.at(path):
            return found
        parts = path.split("/")
        foreign = re.match(r"/|[A-Za-z]:/|\.\./", written)
        # Within a capture, train/0.png, test/0.png and masks/0.png differ by their folder alone.
        lengths = range(min(len(parts) - 1, LONGEST_TAIL), 0 if foreign else 1, -1)
        tails = ["/".join(parts[-length:]) for length in lengths]
        if foreign and inside:
            tails = [f"{inside}/{tail}" for tail in tails] + tails
        found = next(filter(None, map(self.at, tails)), None)
        return found and Found(found.path, guessed=True)

    def at(self, path: str) -> Found | None:
        """The file at `path`, or there with an extension added, or else the only picture there with its stem."""
        parent, name = posixpath.split(path)
        if (place := self.place(parent)) is None:
            return None
        folder = self.folder(place)
        if exact := folder.spelled(name, folder.files) or next(folder.completed(name), None):
            return Found(place / exact, guessed=False)
        stem, suffix = posixpath.splitext(name)
        converted = list(folder.completed(stem)) if suffix[1:2].isalpha() else []
        return Found(place / converted[0], guessed=True) if len(converted) == 1 else None

    def exactly(self, path: str) -> Path | None:
        """The file at `path`, however its case and accents are spelled."""
        parent, name = posixpath.split(path)
        place = self.place(parent)
        spelled = place and self.folder(place).spelled(name, self.folder(place).files)
        return place / spelled if place and spelled else None

    def picture(self, path: str) -> Path | None:
        found = self.at(path)
        return found.path if found else None

    def matching(self, place: Path, pattern: str, folders: bool = False) -> list[Path]:
        """The files, or else the `folders`: sorted, in any case, and without hidden ones."""
        fits, listed = re.compile(fnmatch.translate(pattern), re.IGNORECASE).match, self.folder(place)
        names = filter(fits, listed.folders if folders else listed.files)
        return [place / name for name in sorted(names) if not name.startswith(".")]

    def counterpart(self, written: str, folder: str) -> Found | None:
        """The file in `folder` that belongs to an image: under the longest tail of its path, of any type."""
        parts = normalized(written).split("/")
        tails = ("/".join(parts[-length:]) for length in range(min(len(parts), LONGEST_TAIL), 0, -1))
        inside = (posixpath.join(folder, tail) for tail in tails if not tail.startswith(("/", "../")))
        return next(filter(None, map(self.at, inside)), None)

    def counterparts(self, written: Sequence[str], folder: str) -> list[Path | None]:
        """Images of one base name do not get the same file."""
        found = [self.counterpart(name, folder) for name in written]
        return unshared(written, [match and Found(match.path, guessed=True) for match in found])

    def settle(self, written: Sequence[str], found: Sequence[Found | None]) -> list[Path | None]:
        """The paths, less the guesses that another name has a claim to. Says what was guessed."""
        paths = unshared(written, found)
        guesses = [index for index, match in enumerate(found) if match and match.guessed and paths[index]]
        if guesses:
            name, path = written[guesses[0]][-200:], paths[guesses[0]]
            log.info(f"Images found under another path or type: {len(guesses):,}. For {name}, it is {path}")
        return paths

    def chosen_folder(self, option: str, name: str) -> str:
        """The folder that an option names, relative to the capture where it is inside."""
        place = self.place(normalized(name))
        if place is None and (completed_by_shell := Path.cwd() / name).is_relative_to(self.root):
            place = self.place(completed_by_shell.as_posix())
        if place is None:
            folders = ", ".join(sorted(self.folder(self.root).folders)[:12]) or "none"
            raise UserError(f"{option} is {name}, but {self.root} has no such folder. Its folders: {folders}.")
        return (place.relative_to(self.root) if place.is_relative_to(self.root) else place).as_posix()

    def images_folder(self, chosen: str | None) -> str | None:
        """The one chosen, or images/, or else the images_N/ with the smallest N."""
        if chosen is not None:
            return self.chosen_folder("--data.images", chosen)
        return next(iter(self.copies("images")), None)

    def copies(self, name: str) -> list[str]:
        """The folder `name` and its reduced copies name_N, from the largest pictures down. Empty ones do not count."""
        pattern = re.compile(rf"{re.escape(name)}(?:_([0-9]{{1,9}}))?", re.IGNORECASE)
        shapes = filter(None, map(pattern.fullmatch, self.folder(self.root).folders))
        folders = [copy for _, copy in sorted((int(shape[1] or 0), shape[0]) for shape in shapes)]
        return [copy for copy in folders if (inner := self.folder(self.root / copy)).pictures or inner.folders]

    def pictures_under(self, inside: str) -> list[str]:
        """The pictures in a folder and in those directly below it, relative to it and sorted."""
        top = self.folder(self.root / inside)
        below = (name for name in top.folders if not name.startswith((".", "@", "__")))
        nested = [f"{name}/{file}" for name in below for file in self.folder(self.root / inside / name).pictures]
        return sorted(top.pictures + nested)

    def place(self, parent: str) -> Path | None:
        """The folder at that path, however its case and accents are spelled."""
        if parent not in self._places:
            self._places[parent] = self._walk(parent)
        return self._places[parent]

    def _walk(self, parent: str) -> Path | None:
        if parent.startswith("//"):
            parent = parent[1:]  # On Windows, looking at //host/share would contact that host.
        path = Path(os.path.normpath(self.root / parent))
        if not path.is_relative_to(self.root):
            # Unlike Path's, this is_dir() takes any text. A link may lead back into the capture.
            return path.resolve() if os.path.isdir(path) else None  # noqa: PTH112
        place = self.root
        for part in path.relative_to(self.root).parts:
            folder = self.folder(place)
            if (name := folder.spelled(part, folder.folders)) is None:
                return None
            place /= name
        return place
