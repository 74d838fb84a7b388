"""The distance between two clicked points, and the option that makes it a known length."""

import re

import numpy as np

from nerfcli.viewer.drawing import Lines
from nerfcli.viewer.link import Link
from nerfcli.viewer.text import Note, typed_number

_COLOR = (230, 30, 140)


class MeasurePanel:
    """`scale` is the capture's units in one of the viewer's."""

    def __init__(self, link: Link, scale: float) -> None:
        self._scale = scale
        self.points: list[list[float]] = []
        with link.gui.add_folder("Real size"):
            self.on = link.gui.add_checkbox("Measure", False, hint="Click on two points of the scene")
            self._distance = Note(link.gui)
            hint = "The real distance between them, in the unit that the exported file should have"
            self.length = link.gui.add_text("True length", "", visible=False, hint=hint)
            self._option = Note(link.gui)
        self._line = Lines(link.scene, "/ruler", _COLOR, 3)
        self._ends = Lines(link.scene, "/ruler ends", _COLOR, 10)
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
