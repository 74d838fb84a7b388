"""Every setting. `None` means that nerfcli chooses; a run's config.yaml holds what it chose."""

import math
from dataclasses import dataclass
from dataclasses import field as default
from typing import Annotated, Literal

from nerfcli.config.checking import Between, Names, Section
from nerfcli.config.checking import key_types as key_types
from nerfcli.errors import UserError

Vector = tuple[float, float, float]
SceneKind = Literal["object", "unbounded", "room", "forward", "aerial"]
Share = Annotated[float, Between(0, 1)]
Weight = Annotated[float, Between(0, 1000)]
Rate = Annotated[float, Between(0, 1e6)]
Width = Annotated[int, Between(16, 256, multiple_of=16)]

# Where no plan has chosen otherwise.
STOP_TRANSMITTANCE, OCCUPANCY_THRESHOLD, NETWORK_LEARNING_RATE = 2e-3, 0.02, 5e-3


def unit_direction(direction: Vector, name: str) -> Vector:
    x, y, z = map(float, direction)
    if not 0 < (length := math.hypot(x, y, z)) < math.inf:
        raise UserError(f"{name} is {x:g} {y:g} {z:g}, but must be a direction, such as 0 0 1.")
    return x / length, y / length, z / length


@dataclass(frozen=True, kw_only=True)
class DataConfig(Section):
    """How the capture is read."""

    prefix = "data."
    images: str | None = None
    """The folder of images inside the capture, such as images_4."""
    test_every: Annotated[int, Between(0, 1_000_000)] = 8
    """Hold out every Nth frame when the capture has no split of its own. 0 trains on all."""
    skip: Names = ()
    """Frames to leave out, by name or by a pattern such as 'left/*'. The others keep their split."""
    ignore_masks: str | None = None
    """A folder of masks inside the capture whose black pixels are left out of training and scoring, or none."""
    empty_masks: str | None = None
    """A folder of masks inside the capture whose black pixels show empty space."""
    alpha: Literal["empty", "ignore"] = "empty"
    """What transparent pixels mean: empty space, or pixels to leave out."""
    backdrop: bool | None = None
    """Whether photographs without alpha show an object on a plain backdrop. By default their borders tell."""
    depth_scale: Annotated[float, Between(1e-12, 1e12)] | None = None
    """The capture's units in one step of a depth image. By default the one that fits the cameras."""
    memory_gb: Annotated[float, Between(1e-6, 1e6)] | None = None
    """GiB for decoded images; a larger capture takes turns in it. By default a share of the free memory."""


@dataclass(frozen=True, kw_only=True)
class SceneConfig(Section):
    """Where the scene is, in the capture's coordinates. By default all of it is found from the capture."""

    prefix = "scene."
    kind: SceneKind | None = None
    """An object fits inside the box. The other kinds reach past it, to the horizon."""
    up: Vector | None = None
    """The direction that points up."""
    heading: Vector | None = None
    """The direction of the box's first side."""
    center: Vector | None = None
    """The middle of the box that gets full detail."""
    radius: Annotated[float, Between(1e-12, 1e15)] | None = None
    """Half the side of that box."""

    def __post_init__(self) -> None:
        super().__post_init__()
        for key in ("up", "heading"):
            if direction := getattr(self, key):
                unit_direction(direction, f"scene.{key}")


@dataclass(frozen=True, kw_only=True)
class FieldConfig(Section):
    """The grid encoder and its two networks. By default their size follows the budget and the device."""

    prefix = "field."
    num_levels: Annotated[int, Between(1, 32)] = 8
    """Levels of the grid."""
    level_dim: Literal[1, 2, 4, 8] = 4
    """Features on each level."""
    base_resolution: Annotated[int, Between(2, 4096)] = 16
    """Cells along a side of the coarsest level."""
    finest_resolution: Annotated[int, Between(2, 1 << 17)] | None = None
    """Cells along a side of the finest level."""
    log2_hashmap_size: Annotated[int, Between(4, 24)] | None = None
    """A level has at most 2 to this power rows."""
    gridtype: Literal["hash", "lattice"] | None = None
    """How the vertices of a fine level share its rows: by instant-ngp's hash, or by a lattice, which reads faster."""
    density_width: Width | None = None
    """Hidden units of the density network."""
    color_width: Width | None = None
    """Hidden units in each layer of the colour network."""
    color_layers: Annotated[int, Between(1, 4)] | None = None
    """Hidden layers of the colour network."""


@dataclass(frozen=True, kw_only=True)
class RenderConfig(Section):
    """How rays are marched."""

    prefix = "render."
    steps: Annotated[int, Between(16, 8192)] | None = None
    """Steps across a side of the field's cube."""
    occupancy_resolution: Annotated[int, Between(64, 512, multiple_of=64)] | None = None
    """Cells along a side of the grid that skips empty space."""
    occupancy_threshold: Share | None = None
    """A cell is empty if one step's optical depth is below this at all its corners: 0.02 for an object, and
    otherwise 0.05."""
    stop_transmittance: Annotated[float, Between(1e-6, 0.5)] | None = None
    """A ray ends when less than this share of its light gets through: 0.002 for an object, and otherwise 0.02.
    Training goes on to 0.002 at least."""
    shaded_samples: Annotated[int, Between(0, 1024)] | None = None
    """The most samples of a ray that get a colour; faint ones merge into their neighbours. 0 shades all."""
    background: Share | None = None
    """The grey behind the scene: 1, white, when the photographs are transparent, and otherwise 0.5."""
    sky_resolution: Annotated[int, Between(0, 2048)] | None = None
    """Cells along a side of the learned sky, which takes that grey's place. By default it is 0, for none, if the
    photographs are transparent or a background is chosen."""


@dataclass(frozen=True, kw_only=True)
class TrainConfig(Section):
    """The optimiser and the losses."""

    prefix = "train."
    batch_samples: Annotated[int, Between(256, 1 << 24)] | None = None
    """Shaded samples in a step, over all ranks. The number of rays follows."""
    learning_rate: Rate = 4e-2
    """The peak rate for the grid's table."""
    network_learning_rate: Rate | None = None
    """Adam's peak rate for the networks, and for all of a custom field but its grid encoders: 0.005, or up to
    0.015 in a short run of the standard field, unless the scene is seen from one side."""
    table_decay: Weight | None = None
    """Weight decay of the grid's table, summed over the budget. It clears what few samples ask for: 3.5, or up to 14
    for a few photographs."""
    coarse_to_fine: bool = True
    """Start with long steps and a small batch."""
    error_sampling: bool = True
    """Draw pixels more often at edges, and where the error is high."""
    distortion_weight: Weight | None = None
    """Weight of the loss that gathers each ray's colour at one depth."""
    near_damping: Weight | None = None
    """Gradients fade within this distance of a camera, as a share of the cameras' distance to the scene."""
    points_weight: Weight = 0.01
    """Weight of the loss that keeps space empty between each sparse point and the cameras that saw it."""
    surface_weight: Weight | None = None
    """Weight of the loss that puts a surface at each sparse point."""
    clearance_weight: Weight | None = None
    """Weight of the loss that keeps the space around the cameras empty."""
    matched_views: Annotated[int, Between(0, 4096)] | None = None
    """Photographs whose corners are matched, to find sparse points and errors of exposure and pose."""
    flatness_weight: Weight | None = None
    """Weight of the loss that makes a surface flat where its photograph is plain."""
    open_sky: bool | None = None
    """Let pixels that look like sky stay transparent. By default, if the photographs show a sky."""
    robust: bool | None = None
    """Give little weight to the parts of a photograph that the others contradict, such as passers-by."""
    depth_weight: Weight = 0.1
    """Weight of the loss on depth images, when the capture has them."""
    appearance: bool | None = None
    """Learn each image's exposure and white balance. By default, if matched corners differ in colour."""
    refine_poses: bool | None = None
    """Learn a correction to each training camera's pose. By default, if matched corners miss each other."""


@dataclass(frozen=True, kw_only=True)
class CheckpointConfig(Section):
    """What is written while training runs."""

    prefix = "checkpoint."
    every_seconds: Annotated[float, Between(0, 1e9)] = 120.0
    """How often the checkpoint is replaced."""
    previews: Annotated[int, Between(0, 1000)] = 4
    """Preview images for TensorBoard, spread over the run."""


@dataclass(frozen=True, kw_only=True)
class Config(Section):
    """Settings of a run."""

    max_steps: Annotated[int, Between(1, 1e9)] | None = None
    """Stop after this many steps."""
    max_seconds: Annotated[float, Between(1e-3, 1e9)] | None = None
    """Stop after this many seconds. With neither budget, nerfcli picks one that suits the device."""
    downscale: Annotated[float, Between(1, 1024)] | None = None
    """Train on images this many times smaller each way. By default, enough to bring each side to 2,000 or fewer."""
    seed: Annotated[int, Between(0, 2**32 - 1)] = 0
    """Seed of every random choice."""
    data: DataConfig = default(default_factory=DataConfig)
    scene: SceneConfig = default(default_factory=SceneConfig)
    field: FieldConfig = default(default_factory=FieldConfig)
    render: RenderConfig = default(default_factory=RenderConfig)
    train: TrainConfig = default(default_factory=TrainConfig)
    checkpoint: CheckpointConfig = default(default_factory=CheckpointConfig)
