"""The crop box. It stands upright in the scene, whatever the capture's axes are."""

import re
from functools import partial

import numpy as np

from nerfcli.errors import UserError
from nerfcli.viewer.drawing import Lines
from nerfcli.viewer.link import Link
from nerfcli.viewer.sketch import Draft
from nerfcli.viewer.stage import DECIMALS, Corners, Stage, box_between
from nerfcli.viewer.text import Note, typed_number

OPTION = "--upright-box"
THINNEST = 0.01  # that a handle can make the box
FARTHEST = 1000.0
_EDGES = np.array([(corner, corner | bit) for corner in range(8) for bit in (1, 2, 4) if not corner & bit])
_COLOR = (40, 130, 240)
# As quaternions, the turns that make the arrows of the low faces point outwards.
_OUTWARDS = [(0, 0, 0, 1), (0, 0, 0, 1), (0, 1, 0, 0), *[(1, 0, 0, 0)] * 3]


class CropPanel:
    """The box is this page's own. An edit also goes into the camera path, whose box the other pages follow."""

    def __init__(self, link: Link, stage: Stage, draft: Draft) -> None:
        self._draft, up = draft, stage.pipeline.frame.given_up
        self._up = ["--up", *(f"{value:z.9g}" for value in up)] if up else []  # or the numbers mean another box
        self.corners: Corners | None = None  # while the crop is on
        self._last: Corners | None = None
        self._paths_box: Corners | None = None
        with link.gui.add_folder("Crop box"):
            self._on = link.gui.add_checkbox("Crop", False, hint="Drag the arrows to move the box's sides")
            hint = "Give this to `nerfcli export`, or type numbers here"
            self._option = link.gui.add_text("For export", "", multiline=True, visible=False, hint=hint)
            self._note = Note(link.gui)
            self._reset = link.add_button("Reset box", lambda: self.edit(stage.subject_box()), visible=False)
        link.on_change(self._on, lambda on: self.edit((self._last or stage.subject_box()) if on else None))
        link.on_change(self._option, self._typed)
        self._outline = Lines(link.scene, "/crop", _COLOR)
        self._handles = [
            link.scene.add_transform_controls(
                f"/handles/{face}",
                scale=50,
                line_width=5,
                fixed=True,
                active_axes=(face % 3 == 0, face % 3 == 1, face % 3 == 2),
                disable_sliders=True,
                disable_rotations=True,
                depth_test=False,
                wxyz=turn,
                visible=False,
            )
            for face, turn in enumerate(_OUTWARDS)
        ]
        for face, handle in enumerate(self._handles):
            link.listen(handle.on_update, partial(self._dragged, face), lambda e: (e.target.position, e.phase))

    def refresh(self) -> None:
        """Show the path's box, unless this page has another of its own."""
        sketch = self._draft.sketch
        if sketch.keyframes and sketch.box != self.corners and self.corners in (None, self._paths_box):
            self.set(sketch.box)
        self._paths_box = sketch.box if sketch.keyframes else None

    def set(self, corners: Corners | None, typed: bool = False, dragged: int | None = None) -> None:
        """What is being typed or dragged is left alone."""
        self.corners, self._last = corners, corners or self._last
        self._on.value = bool(corners)  # type: ignore[misc]
        self._note.say("")
        self._option.visible = self._reset.visible = bool(corners)
        for handle in self._handles:
            handle.visible = bool(corners)
        if not corners:
            self._outline.show(np.empty((0, 2, 3)))
            return
        box = box_between(corners)
        self._outline.show(box.corners()[_EDGES])
        for face, handle in enumerate(self._handles):
            if face != dragged:
                handle.position = np.where(np.arange(3) == face % 3, corners[face], box.pose[:, 3])
        options = " ".join([OPTION, *(f"{value:zg}" for value in corners), *self._up])
        if not typed:
            self._option.value = options  # type: ignore[misc]
        elif self._option.value.split() != options.split():
            self._note.say("Export with", options)

    def edit(self, corners: Corners | None, typed: bool = False, dragged: int | None = None) -> None:
        self.set(corners, typed, dragged)
        self._draft.change(box=corners)

    def _typed(self, text: str) -> None:
        try:
            self.edit(typed_corners(text), typed=True)
        except UserError as error:
            self._note.say(f"The box has not changed. {error}")

    def _dragged(self, face: int, position: np.ndarray, phase: str) -> None:
        if self.corners:
            corners, opposite = list(self.corners), self.corners[(face + 3) % 6]
            limits = (-FARTHEST, opposite - THINNEST) if face < 3 else (opposite + THINNEST, FARTHEST)
            corners[face] = round(float(np.clip(position[face % 3], *limits)), DECIMALS)
            self.edit(tuple(corners), dragged=None if phase == "end" else face)


def typed_corners(text: str) -> Corners:
    """Six numbers, with or without the option's name and an --up."""
    text = re.sub(r"--up\b((?!--).)*", "", text, flags=re.DOTALL).strip().removeprefix(OPTION)
    if text.startswith("--box"):
        raise UserError(f"--box is in the capture's coordinates, and this box is an {OPTION}.")
    words = [word.strip(",") for word in re.findall(r"[^\s;=()\[\]]+", text) if word.strip(",")]
    if len(words) != 6:
        words = [part for word in words for part in word.split(",") if part]
    corners = []
    for word in words:
        if (value := typed_number(word)) is None or abs(value) > FARTHEST:
            raise UserError(f"{word!r:.30} is not a number from -{FARTHEST:g} to {FARTHEST:g}.")
        corners.append(value)
    if len(corners) != 6:
        raise UserError(f"It takes six numbers, X0 Y0 Z0 X1 Y1 Z1, and has {len(corners)}.")
    for axis, low, high in zip("XYZ", corners[:3], corners[3:], strict=True):
        if low >= high:
            raise UserError(f"{axis}0 must be less than {axis}1.")
    return tuple(corners)
