"""The part of a scene that --subject or a box keeps: which splats belong to it, and which pixels can judge them."""

import json
from contextlib import suppress
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from nerfcli.evaluation.selection import View
from nerfcli.pipeline import Pipeline
from nerfcli.splats.fitting.growth import Keeps
from nerfcli.subject.finding import find_subject
from nerfcli.subject.outline import Subject
from nerfcli.subject.settings import PlacementSettings

NOTE = "nerfcli part "  # then the options that chose it, as JSON
OUTLINE_SIDE = 400  # pixels, at most, of the picture in which its outline is found


@dataclass(frozen=True)
class Kept:
    """Says of points [P, 3] in the field's space whether the splats there are kept."""

    pipeline: Pipeline
    settings: PlacementSettings
    test: Keeps
    subject: Subject | None = None

    def __call__(self, points: Tensor) -> Tensor:
        return self.test(points).to(points.device)

    @property
    def note(self) -> str:
        """For the file, so that `eval` scores it as the export did."""
        options = {key: getattr(self.settings, key) for key in ("subject", "box", "upright_box")}
        return NOTE + json.dumps(options | {"up": self.pipeline.frame.given_up})

    def pixels(self, view: View) -> Tensor:
        """All but those that show what was cut away, or lie beside such a one and so show some of it.

        The field says what a pixel shows, and not the splats, so a hole in them lowers the score.
        """
        pipeline, (width, height) = self.pipeline, view.size
        columns, rows = (max(1, side * OUTLINE_SIDE // max(width, height, OUTLINE_SIDE)) for side in view.size)
        rays = pipeline.ray_sampler.grid(pipeline.cameras, view.camera, (columns, rows))
        distances = pipeline.render_rays(rays).surface
        is_kept = self(rays.origins + distances[:, None] * rays.directions)
        # A photographed scene's sky is cut away too. An object's background is no splat, and is still drawn.
        is_cut = torch.where(distances > 0, ~is_kept, pipeline.frame.contracted)
        near_cut = functional.max_pool2d(is_cut.float().view(1, 1, rows, columns), 3, stride=1, padding=1)
        x, y, crop_width, crop_height = view.crop or (0, 0, width, height)
        whole = functional.interpolate(near_cut.cpu(), (height, width), mode="nearest-exact")[0, 0]
        return whole[y : y + crop_height, x : x + crop_width] == 0


def region(pipeline: Pipeline, settings: PlacementSettings) -> Kept | None:
    """The one place that says which splats are kept. None keeps all."""
    if settings.subject:
        subject = find_subject(pipeline, settings.box, settings.upright_box)
        return Kept(pipeline, settings, subject.contains, subject)
    if not (corners := settings.box or settings.upright_box):
        return None
    low, high = torch.tensor(corners, dtype=torch.float64).view(2, 3)
    to_box = pipeline.frame.to_capture if settings.box else pipeline.frame.upright_to_field.inverse()

    def in_box(points: Tensor) -> Tensor:
        points = torch.from_numpy(to_box.points(points.double().cpu().numpy()))
        return ((low <= points) & (points <= high)).all(-1)

    return Kept(pipeline, settings, in_box)


def noted_region(pipeline: Pipeline, notes: list[str]) -> Kept | None:
    """The part that a file's notes name. It also gives `pipeline` the --up by which that part was chosen."""
    for note in (note.removeprefix(NOTE) for note in notes if note.startswith(NOTE)):
        # Without a sound note, or with a run that has no such subject, whole pictures are scored.
        with suppress(ValueError, TypeError, LookupError, RecursionError):
            options = json.loads(note)
            box, upright_box, up = (options[key] and tuple(options[key]) for key in ("box", "upright_box", "up"))
            if up:
                pipeline.frame.up = up
            return region(pipeline, PlacementSettings(subject=options["subject"], box=box, upright_box=upright_box))
    return None
