"""The choices of a mesh or a point cloud, checked before any work. Imports no torch."""

from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated, Literal

from nerfcli import limits
from nerfcli.config import Between
from nerfcli.errors import UserError
from nerfcli.files import require_ours, require_writable
from nerfcli.subject.settings import PlacementSettings

TEXTURED = (".glb", ".usdz")  # by default
MIN_TEXTURE = 64


@dataclass(frozen=True, kw_only=True)
class SurfaceSettings(PlacementSettings):
    out: Path
    resolution: Annotated[int, Between(8, limits.MESH_CELLS)] = 256
    smooth: Annotated[float, Between(0, 10)] = 1.0
    front: str | None = None
    data: Path | None = None
    max_seconds: Annotated[float, Between(1e-3, 1e9)] | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.front is not None:
            object.__setattr__(self, "upright", True)

    @property
    def format(self) -> str:
        return self.out.suffix.lower()

    def _require_format(self, *suffixes: str) -> None:
        if self.format not in suffixes:
            raise UserError(f"--out is {self.out}, but the name must end in {' or '.join(suffixes)}.")


@dataclass(frozen=True, kw_only=True)
class PointsSettings(SurfaceSettings):
    count: Annotated[int, Between(1, limits.POINTS)] = 1_000_000

    def __post_init__(self) -> None:
        super().__post_init__()
        self._require_format(".ply")
        require_writable(self.out)


@dataclass(frozen=True, kw_only=True)
class MeshSettings(SurfaceSettings):
    method: Literal["fusion", "density"] = "fusion"
    threshold: Annotated[float, Between(1e-15, 1e15)] | None = None
    faces: Annotated[int, Between(12, 1e9)] | None = None
    texture: Annotated[int, Between(0, limits.TEXTURE_SIDE)] | None = None  # None: as the format suggests
    solid: bool = False
    preview: Path | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        self._require_format(".ply", ".obj", ".glb", ".stl", ".usdz")
        if self.threshold and self.method != "density":
            raise UserError("--threshold is a density, which depth fusion does not use. Add --method density.")
        if self.texture and self.texture < MIN_TEXTURE:
            raise UserError(
                f"--texture is {self.texture}, but must be at least {MIN_TEXTURE}, or 0 for vertex colours."
            )
        if self.texture and self.format not in (".obj", *TEXTURED):
            raise UserError(
                f"--texture needs an .obj, .glb or .usdz file, but --out is {self.out}. Change one of them."
            )
        if self.texture and (self.faces or 0) > limits.TEXTURED_FACES:
            raise UserError(f"--faces is {self.faces}, but --texture takes at most {limits.TEXTURED_FACES}. Lower it.")
        if self.preview and self.preview.suffix.lower() != ".png":
            raise UserError(f"--preview is {self.preview}, but the name must end in .png.")
        if self.preview and self.preview.resolve() in [path.resolve() for path in self.files]:
            raise UserError(f"--preview is {self.preview}, which is the mesh's texture. Choose another name.")
        for path in filter(None, [*self.files, self.preview]):
            require_writable(path)
        for path in self.files[1:]:
            require_ours(path)
        if self.texture and find_spec("xatlas") is None:
            raise UserError(
                "--texture needs xatlas, which is compiled where it has no wheel. To get it: pip install xatlas\n"
                "Or give --texture 0, for colours on the vertices."
            )
        if self.format == ".usdz" and find_spec("pxr") is None:
            raise UserError(
                "USDZ needs OpenUSD, which has no wheel for some platforms. To get it: pip install usd-core"
            )

    @property
    def textured(self) -> bool:
        if self.texture is None:
            return self.format in TEXTURED and (self.faces or 0) <= limits.TEXTURED_FACES
        return self.texture > 0

    @property
    def files(self) -> list[Path]:
        """The mesh, then the material and the picture of a textured OBJ."""
        if not (self.texture and self.format == ".obj"):
            return [self.out]
        # OBJ cannot quote a name: readers split at spaces, and take "#" for a comment and "-" for an option.
        stem = "".join(letter if letter.isalnum() or letter in "-." else "_" for letter in self.out.stem).lstrip("-")
        return [self.out, self.out.with_name(f"{stem}.mtl"), self.out.with_name(f"{stem}_texture.png")]
