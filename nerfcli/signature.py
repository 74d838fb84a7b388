"""How nerfcli marks the files that it writes, and tells them from a user's or another program's."""

import re
import zlib
from pathlib import Path

SIGNATURE = "written by nerfcli"
"""A comment, in every format that has a place for one."""
NPY_PADDING = " " * 256
"""An .npy has none, but its header may end in any number of spaces. NumPy itself writes fewer than 100."""

_HEAD_BYTES, _TAIL_BYTES = 1 << 16, 64
_PNG_END = b"\0\0\0\0IEND\xaeB`\x82"
# For these the comment is not there, or is not enough: editors carry it over into files of their own layout.
_MARKS = {
    ".png": rf"{SIGNATURE}.{{0,4}}IEND",
    ".ply": rf"comment ({SIGNATURE}|nerfcli to_capture).* z\nproperty float nx\n",
    ".spz": rf"{SIGNATURE}|nerfcli to_capture",
    ".sog": '"generator": "nerfcli"',
    ".stl": r"\Aoffset \S+ \S+ \S",
    ".mtl": r"\Anewmtl surface\s+Kd 1 1 1\s+Ks 0 0 0\s+map_Kd \S+\s*\Z",
    ".npy": rf"\A.NUMPY[^}}]*}}{NPY_PADDING}",
    # Also the scores of `eval`, and a run's findings.
    ".json": rf'{SIGNATURE}|"seconds_per_frame": \S+\s+"protocol"|\A{{\s+"suspects".*"held_out_psnr"',
}


def ends(path: Path) -> bytes:
    """The start of a file and its last few bytes. Zeros are dropped, so that UTF-16 reads as ASCII does."""
    try:
        with path.open("rb") as file:
            head = file.read(_HEAD_BYTES)
            file.seek(max(path.stat().st_size - _TAIL_BYTES, len(head)))
            return (head + file.read(_TAIL_BYTES)).replace(b"\0", b"")
    except OSError:
        return b""


def is_ours(path: Path) -> bool:
    return bool(re.search(_MARKS.get(path.suffix.lower(), SIGNATURE).encode(), ends(path), re.DOTALL))


def sign_png(path: Path) -> None:
    """Put a text chunk with the signature ahead of the last chunk (PNG, third edition, 11.3.3)."""
    text = b"Comment\0" + SIGNATURE.encode()
    with path.open("rb+") as file:
        end = file.seek(max(path.stat().st_size - len(_PNG_END), 0))
        if file.read() == _PNG_END:
            file.seek(end)
            file.write(len(text).to_bytes(4) + b"tEXt" + text + zlib.crc32(b"tEXt" + text).to_bytes(4) + _PNG_END)
