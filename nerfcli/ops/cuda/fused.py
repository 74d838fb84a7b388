"""The standard field's fused ops, whose kernels are in csrc/cuda/field.cu.

A step sizes its buffers beforehand and reads nothing back, so a ray that finds no room is dropped. `trace` must render
every ray, so it reads the counts, and makes room for them.
"""

import math
from functools import partial
from itertools import pairwise

import torch
from torch import Tensor

from nerfcli.geometry.rays import Rays
from nerfcli.ops import field_check
from nerfcli.ops.autograd import table_gradient, trace_with
from nerfcli.ops.comparison import Agreement
from nerfcli.ops.cuda.compiler import Program
from nerfcli.ops.cuda.launcher import Kernels
from nerfcli.ops.cuda.library import LIBRARY
from nerfcli.ops.cuda.stages import native_marching, require_shape, wants_half
from nerfcli.ops.grid_layout import packed_levels
from nerfcli.ops.structures import Bricks, Composite, FieldWeights, Lesson, Marching

# As in csrc/cuda. The sizes of structures are in words of four bytes.
TEAM, STRIP, GEOMETRY = 4, 8, 16
WAVE_WORDS, PATH_WORDS, SAMPLE_WORDS, SHADE_WORDS = 12, 4, 8, 4
WAVES, EVALUATED, SHADED, KEPT = range(1, 5)  # places in `struct Counts`

MAX_TEAMS = 1 << 14  # about as many threads as a large card holds at once, given the kernel's registers
SLICES = 512  # of the samples, for the MLPs' gradients
HEADROOM, MIN_ROOM = 2, 1 << 16  # of a step's buffers, over what it expects
EVALUATED_FOR_EACH_SHADED = 16  # what a step expects at least, since a probe can bring much space back
WAVES_FOR_A_RAY, MAX_FIRST_WAVES = 64, 1 << 23  # what `trace` tries first


def program_for(level_dim: int, density_widths: tuple[int, ...], color_widths: tuple[int, ...], half: bool) -> Program:
    widths = {"DENSITY_WIDTHS": density_widths, "COLOR_WIDTHS": color_widths}
    macros = [(name, ",".join(map(str, each))) for name, each in widths.items()]
    return Program("field.cu", (("LEVEL_DIM", str(level_dim)), *macros, ("Value", "Half" if half else "float")))


def check(
    device: torch.device, level_dim: int, density: tuple[int, ...], color: tuple[int, ...], half: bool
) -> Agreement:
    ops = field_check.Ops(trace, backpropagate, partial(dense_corners, half))
    return field_check.check(ops, device, level_dim, density, color, half)


def _kernels(weights: FieldWeights, half: bool) -> Kernels:
    layout, density, color, device = weights.layout, weights.density_widths, weights.color_widths, weights.table.device
    if any(not 0 < width <= 256 or width % 16 for width in density + color) or min(len(density), len(color)) < 2:
        raise ValueError("A network needs a layer, and a layer's width must be a multiple of 16, up to 256.")
    if layout.input_dim != 3 or layout.features > density[0] or (density[-1], color[0]) != (GEOMETRY, 2 * GEOMETRY):
        raise ValueError("The networks do not fit the grid or each other.")
    require_shape((max(len(weights.table), layout.rows), layout.level_dim), table=weights.table)
    require_shape(weights.table.shape, half_table=weights.half_table, grad_table=weights.table.grad)
    for network, widths in ((weights.density_network, density), (weights.color_network, color)):
        require_shape((sum(map(math.prod, pairwise(widths))),), network=network)
    shape = layout.level_dim, density, color, half
    return LIBRARY.kernels(program_for(*shape), device, lambda: [check(device, *shape)])


def _structure(weights: FieldWeights) -> tuple[object, ...]:
    """`struct FieldWeights`."""
    layout, networks = weights.layout, (weights.density_network, weights.color_network)
    return packed_levels(layout, weights.table.device), len(layout.levels), layout.shift, layout.smooth, *networks


def _ray_values(like: Tensor, count: int) -> list[Tensor]:
    """Room for colour, opacity, depth and distortion."""
    return [like.new_empty(count, *row) for row in ((3,), (), (), ())]


class Call:
    """One call's launches, and the buffers that pass between them."""

    def __init__(
        self, weights: FieldWeights, half: bool, rays: Rays, bricks: Bricks, marching: Marching, jitter: Tensor
    ) -> None:
        self.native = native_marching(rays, bricks, marching, jitter)
        self.weights, self.rays, self.marching, self.count = weights, rays, marching, len(rays)
        self.launch, self.field, self.table = (
            _kernels(weights, half).launch,
            _structure(weights),
            weights.table.detach(),
        )
        if half:
            self.table = self.table.half() if weights.half_table is None else weights.half_table
        self.directions = self.native[2]
        # Each layer's inputs, and the outputs that it computes.
        self.layers = [*pairwise(weights.density_widths), *pairwise((*weights.color_widths[:-1], STRIP))]

    def _empty(self, *shape: int) -> Tensor:
        return self.weights.table.new_empty(shape)

    def march(self, waves: int) -> None:
        self.counts = self.directions.new_zeros(KEPT + 1, dtype=torch.int64)
        self.paths, self.waves = self._empty(self.count, PATH_WORDS), self._empty(waves, WAVE_WORDS)
        stop, outputs = -math.log(self.marching.stop_transmittance), (self.paths, self.waves, waves, self.counts)
        self.launch(
            "march_waves", min(self.count, MAX_TEAMS) * TEAM, self.native, self.field, self.table, stop, *outputs
        )

    def resample(self, room: int) -> None:
        shaded = self.marching.shaded_samples
        self.room = min(room, self.count * shaded) if shaded else room
        self.samples = self._empty(self.room, SAMPLE_WORDS)
        buffers = self.paths, self.waves, self.samples, self.room, self.counts
        self.launch("resample_waves", self.count, self.native, shaded, *buffers)
        del self.waves

    def shade(self, recording: bool) -> None:
        self.shades, width = self._empty(self.room, SHADE_WORDS), sum(inputs for inputs, _ in self.layers)
        self.activations = self.table.new_empty(width * self.room) if recording else None
        inputs = self.counts, self.field, self.table, self.samples, self.directions
        self.launch("shade", self.room, *inputs, self.shades, self.activations)
        self.shaded = self.paths, self.samples, self.shades, self.marching.step

    def field_backward(self, grad_shades: Tensor, grads: list[Tensor | None], needs_points: bool) -> Tensor | None:
        """Adds to the gradients of the table and the two networks. Returns that of the samples' points."""
        layout, room = self.weights.layout, self.room
        tapes = self.activations, self.table.new_empty(sum(outputs for _, outputs in self.layers) * room)
        grad_features, grad_points = self._empty(layout.features * room), self._empty(room, 3) if needs_points else None
        inputs = self.counts, self.field, self.table, self.samples, self.shades, grad_shades
        self.launch("shade_gradient", room, *inputs, *tapes, grad_features, grad_points)
        tiles = sum(map(math.prod, self.layers)) // STRIP**2
        self.launch("weight_gradient", tiles * SLICES, tiles, self.counts, room, *tapes, *grads[1:])
        if grads[0] is not None:
            arguments = self.counts, self.field, self.samples, grad_features, grads[0]
            self.launch("scatter_features", room * layout.level_dim, *arguments, layers=len(layout.levels))
        return grad_points

    def forward(self, recording: bool) -> Composite:
        room = min(self.count * WAVES_FOR_A_RAY, MAX_FIRST_WAVES)
        self.march(room)
        counts = self.counts.tolist()
        if counts[WAVES] > room:
            self.march(counts[WAVES])
        self.resample(counts[EVALUATED])
        self.room = int(self.counts[KEPT])
        self.shade(recording)
        values, surface = _ray_values(self.shades, self.count), self._empty(self.count)
        self.launch("blend", self.count, self.shaded, values, surface)
        return Composite._make((*values, surface, self.room, counts[EVALUATED]))

    def gradients(self, grad_outputs: tuple[Tensor | None, ...], needs_rays: bool) -> list[Tensor | None]:
        weights, grad_shades = self.weights, torch.empty_like(self.shades)
        self.launch(
            "blend_gradient", self.count, self.shaded, grad_outputs, self.marching.damping_distance, grad_shades
        )
        networks = [it.new_zeros(it.shape) for it in (weights.density_network, weights.color_network)]
        grad_points = self.field_backward(grad_shades, [table_gradient(weights.table), *networks], needs_rays)
        if not needs_rays:
            return [*networks, None, None]
        grad_rays = self._empty(self.count, 3), self._empty(self.count, 3)
        self.launch("ray_gradient", self.count, self.native, *self.shaded[:2], grad_points, None, None, *grad_rays)
        return [*networks, *grad_rays]


def trace(weights: FieldWeights, rays: Rays, bricks: Bricks, marching: Marching, jitter: Tensor) -> Composite:
    """Under fp16 autocast, the table that is read and the tapes are fp16."""
    return trace_with(Call(weights, wants_half(weights.table.device), rays, bricks, marching, jitter))


def _moved(kernels: Kernels, lesson: Lesson) -> Rays:
    rays, poses, camera = lesson.rays, lesson.poses, lesson.camera
    if not poses:
        return rays
    require_shape((len(poses.turn), 3), turn=poses.turn, move=poses.move)
    require_shape((max(len(rays), len(camera)), 3), origins=rays.origins, directions=rays.directions)
    origins, directions = (rays.origins.new_empty(len(rays), 3) for _ in range(2))
    kernels.launch(
        "move_rays", len(rays), len(camera), camera, poses, rays.origins, rays.directions, origins, directions
    )
    return Rays(origins, directions, rays.near, rays.far)


def _scoring(directions: Tensor, lesson: Lesson) -> tuple[tuple[object, ...], Tensor]:
    """`struct Scoring`, and the errors that it will fill. The cameras' numbers are trusted: they have indexed poses."""
    terms, log_gain, count, pixels = lesson.terms, lesson.log_gain, len(directions), len(lesson.camera)
    require_shape((pixels, 3), color=terms.color, background=terms.background)
    require_shape((pixels,), alpha=terms.alpha, weight=terms.weight, distance=terms.distance, camera=lesson.camera)
    require_shape((count,), opacity_weight=terms.opacity_weight)
    require_shape((0 if log_gain is None else len(log_gain), 3), log_gain=log_gain)
    if not 0 <= terms.line_rays <= count - pixels or terms.line_rays % 3:
        raise ValueError("There must be a ray for each pixel, and those of lines come in threes.")
    error, given = directions.new_empty(pixels, 3), (count, pixels, directions, lesson.camera, log_gain, *terms)
    factors = (lesson.scale, 1.0) if isinstance(lesson.scale, Tensor) else (None, lesson.scale)
    return (given, *factors, error, None if log_gain is None else log_gain.grad), error


def backpropagate(
    weights: FieldWeights, bricks: Bricks, marching: Marching, lesson: Lesson
) -> tuple[Composite, Tensor]:
    """With a loss scale, which is a tensor, it is in half precision."""
    half, (shaded, evaluated) = isinstance(lesson.scale, Tensor), lesson.expected
    call = Call(weights, half, _moved(_kernels(weights, half), lesson), bricks, marching, lesson.jitter)
    structure, error = _scoring(call.directions, lesson)
    # On a card the rays in flight advance together, so too little room could drop them all. With nothing to go by,
    # each is expected to cross the cube. Each ray's last wave may be nearly empty.
    evaluated = evaluated or min(call.count, MAX_TEAMS) * math.ceil(2 / marching.step)
    call.march(max(HEADROOM * max(evaluated, EVALUATED_FOR_EACH_SHADED * shaded) // TEAM, MIN_ROOM) + call.count)
    call.resample(max(HEADROOM * shaded, MIN_ROOM))
    call.shade(recording=True)
    values, surface = _ray_values(call.shades, call.count), call.shades.new_empty(call.count)
    grad_shades, damping = torch.empty_like(call.shades), marching.damping_distance
    call.launch("blend_and_score", call.count, call.shaded, values, surface, structure, damping, grad_shades)
    grads = [it.grad for it in (weights.table, weights.density_network, weights.color_network)]
    grad_points = call.field_backward(grad_shades, grads, needs_points=lesson.poses is not None)
    if lesson.poses:
        camera, (turn, move) = lesson.camera, lesson.poses
        inputs = call.native, *call.shaded[:2], grad_points, camera, lesson.rays.directions
        call.launch("ray_gradient", len(camera), *inputs, move.grad, turn.grad)
    return Composite._make((*values, surface, call.counts[SHADED], call.counts[EVALUATED])), error


def dense_corners(
    half: bool, weights: FieldWeights, threshold: Tensor, step: float, wanted: Tensor
) -> tuple[Tensor, Tensor]:
    """It is in fp32 whatever `half` is, which only names the program that a run has loaded anyway."""
    side, corners = len(wanted), wanted.new_empty(wanted.shape, dtype=torch.int64)
    require_shape((side,) * 3, wanted=wanted)
    require_shape((), threshold=threshold)
    arguments = _structure(weights), weights.table, threshold, step, side, wanted, corners.view(torch.uint8)
    _kernels(weights, half).launch("dense_corners", 8 * side**3, *arguments)
    return corners, wanted.sum()
