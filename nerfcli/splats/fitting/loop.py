"""Fitting splats to views, one view a step. Every schedule follows the fraction of the budget that is spent."""

import math
from dataclasses import replace

import numpy as np
import torch

from nerfcli.pipeline import Pipeline
from nerfcli.splats.fitting.growth import Keeps, regrown, useful
from nerfcli.splats.fitting.plan import Plan
from nerfcli.splats.gaussians import Splats, morton_order
from nerfcli.splats.kernels import kernels_for
from nerfcli.splats.kernels.structures import (
    DILATION,
    HARMONIC,
    STATE_ROWS,
    Rates,
    View,
    as_splats,
    as_table,
    grouped,
    ungrouped,
)
from nerfcli.splats.pipeline import near_plane, plain_background

# Each view sees another part of the scene, so a long memory would hold a splat back: both moments decay quickly.
RATES = Rates(
    move_by_pixel=0.2,
    move_by_size=0.2,
    stretch=0.04,
    turn=0.05,
    fade=0.08,
    tint=0.035,
    harmonics=0.02,
    momentum_decay=0.7,
    square_decay=0.95,
    pixel=0.0,
)
OBJECT_RATES = RATES._replace(fade=0.14, tint=0.025, harmonics=0.03)  # these would mottle a scene's plain walls
LAST_MOVE = 0.1  # the moves' rate falls to this share over the whole fit
SETTLING, LAST_RATE = 0.65, 0.03  # all rates fall to this share over this last part
GROWTHS, GROWN_BY = 10, 0.6
MIN_STEPS_BETWEEN_GROWTHS = 20
NEXT_DEGREE = 0.12  # the harmonics gain a degree after each such part of the fit
PIXELS_FOR_A_SPLAT, OBJECT_PIXELS_FOR_A_SPLAT = (0.4, 1.5), (0.25, 0.85)  # in a step, at the start and at the end
STOP = 0.005  # less light than this changes no gradient enough to be worth following
STEPS_FOR_A_VIEW_BETWEEN = 3


def rates_at(rates: Rates, fraction: float, pace: float) -> Rates:
    share = pace * min(1.0, LAST_RATE + (1 - fraction) / SETTLING)
    shares = dict.fromkeys(("stretch", "turn", "fade", "tint", "harmonics"), share)
    shares |= dict.fromkeys(("move_by_pixel", "move_by_size"), share * LAST_MOVE**fraction)
    return rates._replace(**{name: getattr(rates, name) * own for name, own in shares.items()})


class Fit:
    def __init__(
        self,
        pipeline: Pipeline,
        seeds: Splats,
        views: list[View],
        between: list[View],
        plan: Plan,
        keeps: Keeps | None,
        random: np.random.Generator,
    ) -> None:
        self.steps, self.count = 0, len(seeds)
        self._plan, self._keeps, self._random = plan, keeps, random
        self._kernels, self._near = kernels_for(pipeline.renderer.backend), near_plane(pipeline)
        self._rates = RATES if pipeline.frame.contracted else OBJECT_RATES
        self._pixels = PIXELS_FOR_A_SPLAT if pipeline.frame.contracted else OBJECT_PIXELS_FOR_A_SPLAT
        self._views, self._between = views, between
        self._table = as_table(seeds[morton_order(seeds.means)])
        self._state = grouped(torch.zeros(len(seeds), STATE_ROWS))
        self._filled = float(np.mean([np.mean(view.rgba[::8, ::8, 3] > 0) for view in views]))
        # A random background makes alpha count, and leaves no holes. Only an object on a backdrop must be seen on that.
        self._background = None if pipeline.frame.contracted or self._filled < 1 else plain_background(pipeline)
        self._turns: list[int] = []
        self._growths = self._grown_at = 0

    def step(self, fraction: float) -> None:
        due, rested = int(fraction / GROWN_BY * GROWTHS), self.steps >= self._grown_at + MIN_STEPS_BETWEEN_GROWTHS
        if self._growths < due <= GROWTHS and rested and not self._turns:
            self._grow(due)
        degree = min(self._plan.degree, int(fraction / NEXT_DEGREE))
        if (more := HARMONIC + 3 * (degree + 1) ** 2 - self._table.shape[1]) > 0:
            self._table = as_table(torch.nn.functional.pad(ungrouped(self._table), (0, more)))
        if self._between and self.steps % STEPS_FOR_A_VIEW_BETWEEN == 0:
            self._descend(self._between[self._random.integers(len(self._between))], fraction)
        self._turns = self._turns or self._random.permutation(len(self._views)).tolist()
        self._descend(self._views[self._turns.pop()], fraction)
        self.steps += 1

    def _descend(self, view: View, fraction: float) -> None:
        # A splat costs the same in every step, so many steps on some of the pixels do more than few on all of them.
        first, last = self._pixels
        wanted = self.count * first * (last / first) ** fraction
        stride = min(max(1, round(math.sqrt(self._filled * view.weight.size / wanted))), *view.weight.shape)
        x, y, red, green, blue = self._random.random(5).tolist()
        # A sparse render's camera has large pixels, and its dilation tells how large.
        pixel = math.sqrt(view.camera.dilation[0] / DILATION) / abs(view.camera.focal[0])
        part = view.strided(stride, int(x * stride), int(y * stride))
        part = replace(part, camera=replace(part.camera, near=self._near, stop=STOP))
        background = self._background or (red, green, blue)
        rates = rates_at(self._rates, fraction, self._plan.pace)._replace(pixel=pixel)
        self._kernels.fit(self._table, self._state, part, background, rates)

    def _grow(self, growths: int) -> None:
        rows, state = (ungrouped(groups)[: self.count] for groups in (self._table, self._state))
        rows, state = regrown(rows, state, self._plan.count, self._keeps)
        if len(rows):
            self._table, self._state, self.count = as_table(rows), grouped(state), len(rows)
        self._growths, self._grown_at = growths, self.steps

    def result(self) -> Splats:
        splats, all_seen = as_splats(self._table), self.steps >= self._grown_at + len(self._views)
        return splats[useful(splats, ungrouped(self._state) if all_seen else None)]
