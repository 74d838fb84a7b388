"""The capture's cameras: drawn in the scene and listed by name. Choosing one looks through it."""

from collections import Counter
from functools import partial

import numpy as np

from nerfcli.evaluation.selection import spread
from nerfcli.pipeline import Catalog
from nerfcli.viewer.drawing import Lines, Outlines
from nerfcli.viewer.link import Link, Menu
from nerfcli.viewer.stage import Stage
from nerfcli.viewer.text import natural_order, printable
from nerfcli.viewer.viewpoint import Navigator

MAX_DRAWN = 300  # more would hide the scene
_COLOR = (240, 130, 30)
_NONE = "(free)"


class CamerasPanel:
    def __init__(self, link: Link, stage: Stage, navigator: Navigator) -> None:
        self._stage, self._navigator = stage, navigator
        self._labels = labels(stage.pipeline.catalog)
        self._by_label = {label: index for index, label in self._labels.items()}
        self._drawn = spread(
            [i for i, split in enumerate(stage.pipeline.catalog.splits) if split == "train"], MAX_DRAWN
        )
        self._outlines = Outlines(Lines(link.scene, "/cameras", _COLOR, 1.5), 0.035 * stage.camera_distance)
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
