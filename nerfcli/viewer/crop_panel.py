"""The crop box. It stands upright in the scene, whatever the capture's axes are."""

import numpy as np

from nerfcli.export.paths.crop_box import CropBox
from nerfcli.pipeline import Pipeline
from nerfcli.viewer.server import Server

_STEP = 0.01
_EDGES = [(corner, corner | bit) for corner in range(8) for bit in (1, 2, 4) if not corner & bit]
_COLOR = (40, 130, 240)


class CropPanel:
    def __init__(self, server: Server, pipeline: Pipeline) -> None:
        self.box: CropBox | None = None
        reach, start = (2.0, 0.5) if pipeline.frame.contracted else (1.0, 1.0)
        with server.gui.add_folder("Crop box"):
            self._on = server.gui.add_checkbox("Crop", False)
            self._sides = [
                server.gui.add_multi_slider(
                    label, -reach, reach, _STEP, (-start, start), min_range=_STEP, marks=(), visible=False
                )
                for label in ("Width", "Length", "Height")
            ]
            hint = "Give this to `nerfcli export mesh`, `points` or `video`"
            self._option = server.gui.add_text("For export", "", multiline=True, visible=False, hint=hint)
        self._outline = server.scene.add_line_segments(
            "/crop", np.zeros((len(_EDGES), 2, 3)), _COLOR, thickness=2, thickness_units="screen", visible=False
        )
        self._on.on_update(self._changed)
        for side in self._sides:
            side.on_update(self._changed)

    async def _changed(self, _: object) -> None:  # viser calls coroutines in order, and functions in a pool of threads
        corners = np.array([side.value for side in self._sides]).T
        box = CropBox.between(*corners)
        self._outline.points = box.corners()[np.array(_EDGES)].astype(np.float32)
        self._option.value = "--upright-box " + " ".join(f"{value:z.2f}" for value in corners.flat)  # type: ignore[misc]
        self._outline.visible = self._on.value
        for control in (*self._sides, self._option):
            control.visible = self._on.value
        self.box = box if self._on.value else None
