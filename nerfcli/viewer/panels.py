"""A page's panels for the capture's cameras, the crop box and the ruler."""

import re
from collections import Counter
from functools import partial

import numpy as np

from nerfcli.errors import UserError
from nerfcli.evaluation.selection import spread
from nerfcli.files import natural_order
from nerfcli.pipeline import Catalog
from nerfcli.viewer.drawing import Lines, Outlines
from nerfcli.viewer.link import Link, Menu
from nerfcli.viewer.sketch import Draft
from nerfcli.viewer.stage import DECIMALS, Corners, Stage, box_between
from nerfcli.viewer.text import Note, printable, typed_number
from nerfcli.viewer.viewpoint import Navigator

MAX_DRAWN = 300  # more would hide the scene
_CAMERA_COLOR, _BOX_COLOR, _RULER_COLOR = (240, 130, 30), (40, 130, 240), (230, 30, 140)
_NONE = "(free)"
OPTION = "--upright-box"
THINNEST = 0.01  # that a handle can make the box
FARTHEST = 1000.0
_EDGES = np.array([(corner, corner | bit) for corner in range(8) for bit in (1, 2, 4) if not corner & bit])
# As quaternions, the turns that make the arrows of the low faces point outwards.
_OUTWARDS = [(0, 0, 0, 1), (0, 0, 0, 1), (0, 1, 0, 0), *[(1, 0, 0, 0)] * 3]


class CamerasPanel:
    """They are drawn in the scene and listed by name. Choosing one looks through it."""

    def __init__(self, link: Link, stage: Stage, navigator: Navigator) -> None:
        self._stage, self._navigator = stage, navigator
        self._labels = labels(stage.pipeline.catalog)
        self._by_label = {label: index for index, label in self._labels.items()}
        self._drawn = spread(stage.pipeline.catalog.indices("train"), MAX_DRAWN)
        self._outlines = Outlines(Lines(link.scene, "/cameras", _CAMERA_COLOR, 1.5), 0.035 * stage.camera_distance)
        with link.gui.add_folder("Cameras"):
            self.shown = link.gui.add_checkbox("Draw them", True, hint="Click on one to look through it")
            self._list = Menu(link, "Look through", [_NONE, *self._by_label], self._choose)
        link.on_change(self.shown)

    @property
    def through(self) -> int | None:
        return holder if isinstance(holder := self._navigator.holder, int) else None

    def look_through(self, index: int) -> None:
        self._navigator.hold(partial(self._stage.through, index), index, self._stage.lens(index))
        self._list.show(self._labels[index])

    def click(self, place: tuple[float, float], surface: np.ndarray | None) -> None:
        if (picked := self._outlines.pick(self._navigator.sight, place, surface)) is not None:
            self.look_through(self._drawn[picked])

    def refresh(self, in_the_way: bool) -> None:
        if self.through is None:
            self._list.show(_NONE)
        visible = self.shown.value and self.through is None and not in_the_way
        self._outlines.show(self._stage.cameras[self._drawn] if visible else None, self._navigator.sight)

    def _choose(self, label: str) -> None:
        if label in self._by_label:
            self.look_through(self._by_label[label])
        else:
            self._navigator.go_to(self._navigator.viewpoint)


def labels(catalog: Catalog) -> dict[int, str]:
    """A different label for each frame, in the natural order of their names."""
    plain = [
        printable(name) + ("" if split == "train" else " (held out)")
        for name, split in zip(catalog.names, catalog.splits, strict=True)
    ]
    uses = Counter([_NONE, *plain])
    order = sorted(range(len(plain)), key=lambda index: natural_order(plain[index]))
    return {index: plain[index] + f" (frame {index})" * (uses[plain[index]] > 1) for index in order}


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
        self._outline = Lines(link.scene, "/crop", _BOX_COLOR)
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


class MeasurePanel:
    """The distance between two clicked points. `scale` is the capture's units in one of the viewer's."""

    def __init__(self, link: Link, scale: float) -> None:
        self._scale = scale
        self.points: list[list[float]] = []
        with link.gui.add_folder("Real size"):
            self.on = link.gui.add_checkbox("Measure", False, hint="Click on two points of the scene")
            self._distance = Note(link.gui)
            hint = "The real distance between them, in the unit that the exported file should have"
            self.length = link.gui.add_text("True length", "", visible=False, hint=hint)
            self._option = Note(link.gui)
        self._line = Lines(link.scene, "/ruler", _RULER_COLOR, 3)
        self._ends = Lines(link.scene, "/ruler ends", _RULER_COLOR, 10)
        for control in (self.on, self.length):
            link.on_change(control, lambda _: self.show())

    def click(self, surface: np.ndarray | None) -> None:
        """A third point starts again, and the true length goes with the old two."""
        if surface is None:
            self._distance.say("Nothing is there. Click on a surface.")
            return
        if len(self.points) != 1:
            self.points, self.length.value = [], ""  # type: ignore[misc]
        self.points = [*self.points, surface.tolist()]
        self.show()

    def show(self) -> None:
        points = np.reshape(self.points if self.on.value else [], (-1, 3))
        self._ends.show(np.stack([points, points + 1e-4], 1))  # a line's ends are round, so a short one is a dot
        self._line.show(np.stack([points[:-1], points[1:]], 1))
        distance = float(np.linalg.norm(points[0] - points[1])) * self._scale if len(points) == 2 else 0.0
        self.length.visible = distance > 0
        if distance > 0:
            self._distance.say(f"Distance: {distance:.4g} in the capture's units.")
            self._option.say(*scale_option(self.length.value, distance))
        else:
            self._distance.say(f"Click on the {'second' if len(points) == 1 else 'first'} point." * self.on.value)
            self._option.say("")


def scale_option(typed: str, distance: float) -> tuple[str, str]:
    """What to say of a typed length, such as 66 or 6,6 cm, and the option if there is one."""
    if not typed.strip():
        return "", ""
    parts = re.fullmatch(r"\s*(\S+?)\s*([^\W\d]*)\s*", typed[:80])
    length = parts and typed_number(parts[1])
    if not (parts and length and 1e-9 <= length <= 1e9):
        return "A length is one number above 0, such as 66 or 6.6 cm.", ""
    if re.fullmatch(r"[1-9]\d{0,2},\d{3}", parts[1]):
        return f"The comma of {parts[1]} could mark thousands or decimals. Leave it out, or use a point.", ""
    return f"For a file in {parts[2] or 'that unit'}, export with", f"--scale {length / distance:.5g}"
