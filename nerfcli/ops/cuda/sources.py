"""The kernels' source, which is shipped as text."""

from functools import cache
from typing import NamedTuple

from nerfcli.files import shipped

FOLDER = shipped("csrc")


class Program(NamedTuple):
    """A file of csrc/cuda, and the macros that it is compiled with."""

    file: str
    macros: tuple[tuple[str, str], ...] = ()

    @property
    def source(self) -> bytes:
        return (FOLDER / "cuda" / self.file).read_bytes()

    @property
    def definitions(self) -> list[str]:
        return [f"-D{name}={value}" for name, value in self.macros]


@cache
def headers() -> dict[str, bytes]:
    """By the names that they are included under."""
    return {path.name: path.read_bytes() for path in sorted([*FOLDER.glob("core/*.h"), *FOLDER.glob("cuda/*.cuh")])}
