"""The automatic choices: a budget that suits the device, and a model that suits the budget."""

import math
from dataclasses import replace
from typing import Any, TypeVar

from nerfcli.config import NETWORK_LEARNING_RATE, OCCUPANCY_THRESHOLD, STOP_TRANSMITTANCE, Config, Section
from nerfcli.data.capture import Capture
from nerfcli.data.dataset import Dataset
from nerfcli.fields.grid_field import GridField
from nerfcli.fields.own import OwnField
from nerfcli.geometry.frame import SceneFrame
from nerfcli.ops.cards import Tuning
from nerfcli.scene.matching import Matches
from nerfcli.scene.sky import shows_sky
from nerfcli.scene.surface import room_around

# Sound captures measure up to 0.05 and 0.6: lighting that depends on the view, and corners that are found imprecisely.
MAX_EXPOSURE_ERROR, MAX_POSE_ERROR = 0.07, 1.0
# Against fog. Silhouettes make it all needless.
PRESSURE = {"distortion_weight": 0.008, "surface_weight": 0.003, "clearance_weight": 0.01, "flatness_weight": 0.08}
# Gradients fade within so many times a typical camera's distance to its nearest surface.
DAMPED_REACH, DAMPED_REACH_IN_A_ROOM = 1.5, 0.45
SKY_RESOLUTION, BACKDROP_RESOLUTION = 384, 16
PIXELS_IN_A_CELL = 2  # of the finest level, at the nearest surfaces; smaller cells only crowd the table
MAX_NETWORK_RATE = 0.015
SCENE_THRESHOLD = 0.05  # of occupancy: thinner haze adds nothing to a photographed scene, and costs a tenth of a frame
TABLE_DECAY, ENOUGH_VIEWS, MAX_TABLE_DECAY = 3.5, 64, 14.0
SEEN_FROM_ONE_SIDE = ("forward", "aerial")  # so their networks have little to learn of how colour turns with the view

AnySection = TypeVar("AnySection", bound=Section)


def _filled(section: AnySection, **choices: Any) -> AnySection:
    return replace(section, **{key: value for key, value in choices.items() if getattr(section, key) is None})


def _is_standard(field: OwnField) -> bool:
    return field is None or issubclass(field if isinstance(field, type) else type(field), GridField)


def _table_decay(capture: Capture, dataset: Dataset) -> float:
    """The fewer the photographs, the sooner the table learns them by heart, unless silhouettes hold it to a shape."""
    scarcity = 1 if dataset.has_silhouettes else max(1, ENOUGH_VIEWS / len(capture.indices("train")))
    return round(min(MAX_TABLE_DECAY, TABLE_DECAY * scarcity), 1)


def pixels_in_cube(config: Config, capture: Capture, dataset: Dataset) -> float:
    """How many pixels a side of the field's cube would span, at the distance of the nearer things that were filmed.

    Without sparse points, those are taken to lie halfway from a camera to the middle of the box.
    """
    if config.scene.kind in ("object", "forward"):  # their grids follow the budget alone
        return 0
    frame = SceneFrame(config.scene)
    cameras = frame.cameras_to_field(capture.cameras[dataset.indices])
    if (room := room_around(capture, None, frame)) is None:
        room = cameras.poses[..., 3].norm(dim=1) / 2
    focal = (cameras.intrinsics[:, 0].abs() * dataset.sizes[:, 0]).median()
    return float(4 * focal / room.median().clamp(min=1e-3))


def resolve(config: Config, dataset: Dataset, tuning: Tuning, field: OwnField = None, pixels: float = 0) -> Config:
    """`config`, whose scene is known, with the sizes and weights chosen. `pixels` is from `pixels_in_cube`."""
    is_object, speed = config.scene.kind == "object", tuning.samples_per_second
    if config.max_steps is None and config.max_seconds is None:
        wanted = 2.4e8 if is_object else 6e8
        config = replace(config, max_seconds=max(60, 30 * round(min(wanted / speed, 600) / 30)))
    samples = math.inf if config.max_seconds is None else config.max_seconds * speed
    if config.max_steps is not None:
        # A run's batch grows with its length, as it does below.
        batch = config.train.batch_samples or min(1 << 18, max(1 << 13, 8 * config.max_steps))
        samples = min(samples, config.max_steps * batch)
    # 0 for a minute on two cores, and 1 more for every fourfold.
    size = math.log(samples / 1.2e8, 4)

    def scaled(at_a_minute: float, growth: float, least: int, most: int, multiple: int) -> int:
        return min(most, max(least, round(at_a_minute * growth**size / multiple) * multiple))

    network_rate, one_sided = NETWORK_LEARNING_RATE, config.scene.kind in SEEN_FROM_ONE_SIDE
    if _is_standard(field) and not one_sided:  # a short run ends before the networks have settled
        network_rate = round(min(MAX_NETWORK_RATE, max(network_rate, 0.0125 * 0.75**size)), 4)
    # Photographs get a finer grid, since their box fills half of the cube's side, and a larger table. Views that all
    # face one way each span the box and hardly resolve depth, so they gain nothing from still finer cells or steps.
    grid_factor, step_factor = (2, 1) if config.scene.kind == "forward" else (4, 1.5)
    # A frame's time follows the steps. Past a minute a scene's grow slowly: a third fewer cost under 0.2 dB.
    steps, cells = scaled(384, 1.4 if is_object or size < 0 else 1.2, 128, 1024, 32), scaled(512, 1.5, 128, 2048, 32)
    finest = grid_factor * cells  # and up to half as fine again, as far as the subject's pixels can tell
    finest = max(finest, min(3 * finest // 2, 32 * round(pixels / PIXELS_IN_A_CELL / 32)))
    return replace(
        config,
        field=_filled(
            config.field,
            finest_resolution=scaled(640, 1.5, 128, 2048, 32) if is_object else finest,
            log2_hashmap_size=min(19, max(14, round(17.8 + size)))
            if is_object
            else min(20, max(15, round(18.8 + size))),
            gridtype="lattice",
            density_width=64,
            color_width=64,
            color_layers=2 if size > (1.5 if one_sided else 0.75) else 1,
        ),
        render=_filled(
            config.render,
            steps=steps if is_object else round(steps * step_factor),
            occupancy_resolution=scaled(384, 1.4, 64, 512, 64) if is_object else scaled(256, 1.7, 64, 512, 64),
            occupancy_threshold=OCCUPANCY_THRESHOLD if is_object else SCENE_THRESHOLD,
            stop_transmittance=STOP_TRANSMITTANCE if is_object else 0.02,  # an outline's alpha needs the faint end
            shaded_samples=32 if is_object else scaled(10, 1.4, 8, 32, 1),
            sky_resolution=None if config.render.background is None else 0,
            background=1.0 if dataset.transparent else 0.5,
        ),
        train=_filled(
            config.train,
            batch_samples=scaled(3 << 14 if is_object else 3 << 13, 2, tuning.min_batch, tuning.max_batch, 1024),
            network_learning_rate=network_rate,
            matched_views=24 if dataset.has_silhouettes else scaled(96, 2, 48, 512, 8),
            robust=not dataset.has_silhouettes,
            **(dict.fromkeys(PRESSURE, 0.0) if dataset.has_silhouettes else PRESSURE),
        ),
    )


def with_evidence(config: Config, capture: Capture, dataset: Dataset, matches: Matches) -> Config:
    """The choices that rest on the views. Each correction costs time, so it is on only where matches show the need."""
    unknown = not dataset.has_silhouettes  # without matches, exposure is cheap enough to correct on a guess
    unsteady = unknown if matches.exposure_error is None else matches.exposure_error > MAX_EXPOSURE_ERROR
    misposed = (matches.pose_error or 0) > MAX_POSE_ERROR
    frame, damping = SceneFrame(config.scene), 0.0 if dataset.has_silhouettes else 1.0
    if (room := room_around(capture, matches, frame)) is not None:
        # Cameras on a walk pass close to real surfaces, which must not learn slowly.
        reach = DAMPED_REACH_IN_A_ROOM if config.scene.kind == "room" else DAMPED_REACH
        distance = frame.points_to_field(capture.cameras.poses[capture.indices("train"), :, 3]).norm(dim=1).median()
        damping = min(damping, round(reach * float(room.median() / distance.clamp(min=1e-9)), 2))
    train = _filled(config.train, appearance=unsteady, refine_poses=misposed, near_damping=damping)
    render = config.render
    if render.sky_resolution is None:
        side = BACKDROP_RESOLUTION if dataset.backdrop else SKY_RESOLUTION * (not dataset.transparent)
        render = replace(render, sky_resolution=side)
        train = _filled(train, open_sky=not dataset.has_silhouettes and shows_sky(capture, dataset, matches, frame))
    train = _filled(train, open_sky=bool(render.sky_resolution))
    return replace(config, render=render, train=_filled(train, table_decay=_table_decay(capture, dataset)))
