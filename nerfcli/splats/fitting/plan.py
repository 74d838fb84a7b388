"""How long a fit takes and how many splats it ends with, unless the user says."""

from dataclasses import dataclass, replace

import torch

from nerfcli.data.dataset import scaled_size
from nerfcli.pipeline import Pipeline
from nerfcli.splats.settings import SplatSettings

PIXELS_IN_A_SECOND, MIN_SECONDS, MAX_SECONDS = 1e6, 10, 120
# Work is counted in the seconds of one thread, by a fixed guess of its speed: the clock would not repeat a fit.
STEPS_IN_A_SECOND, MAX_USEFUL_THREADS = 40, 8
COUNT_AFTER_A_MINUTE, COUNT_POWER, MIN_COUNT, MAX_COUNT = 100_000, 0.5, 2_000, 1_500_000
FOR_AN_OBJECT = 1.5  # times as many. A scene's photographs disagree more, and further splats would only learn that
PIXELS_FOR_A_SPLAT = 20  # of all the photographs; with more splats than this allows, they would be learned by heart
WORK_FOR_DEGREE_3, PACE_POWER = 300, 0.2
FEW_VIEWS, MAX_VIEWS_BETWEEN = 100, 400
TRUST_RAYS_IN_A_SECOND, OUTLINE_RAYS_IN_A_SECOND = 1500, 25_000
RENDERED_RAYS_IN_A_SECOND, MAX_RENDERED_RAYS = 100_000, 40_000_000


@dataclass(frozen=True)
class Plan:
    max_seconds: float | None
    max_steps: int | None
    count: int
    degree: int  # of the harmonics
    pace: float  # the share of the full learning rates
    views_between: int
    trust_rays: int
    outline_rays: int  # for a subject
    rendered_rays: int  # if the capture is gone

    def within(self, pixels: float) -> "Plan":
        """With no more splats than so many pixels of the photographs can tell."""
        return replace(self, count=min(self.count, max(MIN_COUNT, int(round(pixels / PIXELS_FOR_A_SPLAT, -3)))))

    def fraction(self, steps: int, seconds: float) -> float:
        return max(
            steps / self.max_steps if self.max_steps else 0, seconds / self.max_seconds if self.max_seconds else 0
        )

    def __str__(self) -> str:
        budgets = (
            f"{self.max_seconds:g} s" if self.max_seconds else "",
            f"{self.max_steps:,} steps" if self.max_steps else "",
        )
        return f"up to {self.count:,} splats for {' or '.join(filter(None, budgets))}"


def plan_fit(pipeline: Pipeline, settings: SplatSettings) -> Plan:
    sizes = (
        scaled_size(pipeline.cameras.size(frame), pipeline.config.downscale or 1)
        for frame in pipeline.catalog.indices("train")
    )
    pixels = sum(width * height for width, height in sizes)
    seconds, steps = settings.max_seconds, settings.max_steps
    if not (seconds or steps):
        seconds = min(max(round(pixels / PIXELS_IN_A_SECOND / 10) * 10, MIN_SECONDS), MAX_SECONDS)
    threads = min(torch.get_num_threads(), MAX_USEFUL_THREADS)
    work = min(filter(None, [seconds and seconds * threads, steps and steps / STEPS_IN_A_SECOND]))
    affordable = COUNT_AFTER_A_MINUTE * (work / 60) ** COUNT_POWER * (1 if pipeline.frame.contracted else FOR_AN_OBJECT)
    count = settings.count or int(round(min(max(affordable, MIN_COUNT), MAX_COUNT), -3))
    sparse = pipeline.frame.contracted and len(pipeline.catalog.indices("train")) < FEW_VIEWS
    plan = Plan(
        seconds,
        steps,
        count,
        degree=3 if work > WORK_FOR_DEGREE_3 else 2,
        pace=min(1.0, (60 / work) ** PACE_POWER),
        views_between=min(int(work), MAX_VIEWS_BETWEEN) if sparse else 0,
        trust_rays=int(TRUST_RAYS_IN_A_SECOND * work),
        outline_rays=int(OUTLINE_RAYS_IN_A_SECOND * work),
        rendered_rays=int(min(RENDERED_RAYS_IN_A_SECOND * work, MAX_RENDERED_RAYS)),
    )
    return plan if settings.count else plan.within(pixels)
