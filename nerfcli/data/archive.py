"""A capture in a zip. It is unpacked into a private temporary folder, which goes when the program ends."""

import shutil
import tempfile
import zipfile
import zlib
from contextlib import suppress
from functools import cache
from pathlib import Path, PurePosixPath

from tqdm import tqdm

from nerfcli import limits
from nerfcli.errors import NerfError, UserError
from nerfcli.files import partial_folder

ARCHIVES = (".zip", ".r3d")
ANY_GROWTH = 256 << 20  # bytes that even the smallest zip may unpack to
UTF_8, ENCRYPTED = 1 << 11, 1  # flags of a member


def is_archive(path: Path) -> bool:
    return path.suffix.lower() in ARCHIVES and path.is_file()


def unpacked(path: Path) -> Path:
    """A folder with the zip's name and contents."""
    state = path.stat()
    return Path(_unpacked(path.resolve(), state.st_size, state.st_mtime_ns).name).resolve() / path.resolve().name


@cache
def _unpacked(path: Path, size: int, _changed: int) -> tempfile.TemporaryDirectory:
    home = partial_folder(Path(tempfile.gettempdir()))
    try:
        _unpack(path, size, Path(home.name, path.name))
    except BaseException:
        home.cleanup()
        raise
    return home


def _unpack(path: Path, size: int, folder: Path) -> None:
    folder.mkdir()
    try:
        with zipfile.ZipFile(path) as archive:
            members = archive.infolist()
            _require_within_limits(path, size, members, folder)
            places = [_place(path, member) for member in members]
            for member, place in zip(
                tqdm(members, "Unpacking", leave=False, disable=None, delay=2), places, strict=True
            ):
                if place:
                    # Only plain files are made, never links, and zipfile reads no more than a member declares.
                    (folder / place).parent.mkdir(parents=True, exist_ok=True)
                    with archive.open(member) as packed, (folder / place).open("wb") as file:
                        shutil.copyfileobj(packed, file)
    except NerfError:
        raise
    except (zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError, ValueError, OverflowError) as error:
        raise UserError(
            f"{path} is damaged, cut short or no zip: {error!s:.200}. Copy or download it again."
        ) from error
    except OSError as error:
        raise UserError(f"Cannot unpack {path}: {error.strerror}. Unzip it yourself, and name the folder.") from error


def _require_within_limits(path: Path, size: int, members: list[zipfile.ZipInfo], folder: Path) -> None:
    total, remedy = sum(member.file_size for member in members), "If you trust it, unzip it and name the folder."
    if len(members) > limits.ZIP_FILES:
        raise UserError(f"{path} holds {len(members):,} files, past the limit of {limits.ZIP_FILES:,}. {remedy}")
    if total > (most := min(limits.ZIP_BYTES, max(ANY_GROWTH, limits.ZIP_GROWTH * size))):
        raise UserError(
            f"{path} unpacks to {total:,} bytes, past the limit of {most:,} for a zip of its size. {remedy}"
        )
    if total > (free := shutil.disk_usage(folder).free):
        raise NerfError(
            f"{path} unpacks to {total:,} bytes, but {tempfile.gettempdir()} has room for {free:,}. "
            "Set TMPDIR to another place, or unzip it and name the folder."
        )


def _place(path: Path, member: zipfile.ZipInfo) -> PurePosixPath | None:
    """Where a member goes within the folder, or None for one that is not needed."""
    name = member.filename.replace("\\", "/")
    if not member.flag_bits & UTF_8:
        with suppress(UnicodeError):  # macOS writes UTF-8 without saying so
            name = name.encode("cp437").decode()
    place = PurePosixPath(name)
    if place.is_absolute() or ".." in place.parts or any(part[1:2] == ":" for part in place.parts):
        raise UserError(
            f"{path} holds {name!r:.200}, which leads out of its folder. Nothing was unpacked. Zip the capture again."
        )
    if len(place.parts) > limits.NESTING:
        raise UserError(f"{path} has folders nested past the limit of {limits.NESTING} levels. Is it the right file?")
    if name.endswith("/") or not place.parts or "__MACOSX" in place.parts:
        return None
    # Python's other decoders would expand a whole block in memory, whatever size was declared.
    if member.flag_bits & ENCRYPTED or member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        raise UserError(
            f"{path} is encrypted, or packed by another method than Deflate. Unzip it, and name the folder."
        )
    return place
