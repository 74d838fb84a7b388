"""The real command in a real browser. These wait for what is expected, and never for a fixed time."""

import io
import re
import subprocess
import sys
import time
from contextlib import contextmanager
from urllib.request import urlopen

import numpy as np
from PIL import Image

PATIENCE = 300  # seconds; only a failure waits this long
ORANGE = (240, 130, 30)
MARKUP = "<img src=x onerror=document.title='run'>.png"
ROLLED = 6  # the camera that is rolled, and whose axis is off its picture's middle


@contextmanager
def running(*arguments, program=("-m", "nerfcli")):
    any_port = () if "--port" in arguments else ("--port", "0")
    command = [sys.executable, *program, *map(str, arguments), *any_port, "--device", "cpu"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as process:
        try:
            found = next(filter(None, (re.search(r"http://127\.0\.0\.1:\d+", line) for line in process.stdout)))
            yield process, found[0]
        finally:
            process.kill()


def until(read, wanted=bool):
    deadline = time.monotonic() + PATIENCE
    while not wanted(value := read()):
        assert time.monotonic() < deadline, f"the page never showed what was expected, but {value}"
        time.sleep(0.05)
    return value


def differs_from(before):
    return lambda picture: np.abs(picture - before).mean() > 4


def resembles(expected, within=2):
    return lambda picture: np.abs(picture - expected).mean() < within


def small(image):
    return np.asarray(image.convert("RGB").resize((32, 48), Image.Resampling.BOX)).astype(int)


class Tab:
    def __init__(self, page):
        self.page, self.state = page, page.locator("#state")

    def ready(self):
        self.page.add_style_tag(content="[role=alert] { display: none }")  # a note on software rendering
        until(self.scene, lambda picture: picture[16:32, 8:24].mean() < 230)
        return self

    def reload(self):
        self.page.reload()
        self.page.get_by_role("button", name="Reset view").wait_for()
        return self.ready()

    def canvas(self):
        """What it shows, without the messages that lie over it."""
        data = self.page.evaluate("window.__viserMutable?.canvas.toDataURL()") or ""
        if not data.startswith("data:image"):
            return Image.new("RGB", (32, 48), "white")
        with urlopen(data) as file:
            image = Image.open(io.BytesIO(file.read())).convert("RGBA")
        return Image.alpha_composite(Image.new("RGBA", image.size, "white"), image).convert("RGB")

    def scene(self):
        return small(self.canvas())

    def sees(self, wanted):
        return until(self.scene, wanted)

    def size(self):
        return np.array(
            self.page.evaluate("(({clientWidth, clientHeight}) => [clientWidth, clientHeight])(__viserMutable.canvas)")
        )

    def camera(self):
        """The browser's own camera: its position, and how far its picture's right points upward."""
        pose = self._pose()
        return pose[:3, 3], pose[2, 0]

    def at_rest(self, wanted):
        """The camera's position, once it is as wanted and has stopped gliding."""
        until(lambda: self.camera()[0], wanted)
        self.page.wait_for_function("""() => {
            const { camera, cameraControl } = __viserMutable;
            return cameraControl.getPosition(camera.position.clone()).distanceTo(camera.position) < 1e-5;
        }""")
        return self.camera()[0]

    def _pose(self):
        both = "[__viserMutable.nodeRefFromName[''], __viserMutable.camera].map(node => node.matrixWorld.elements)"
        scene, camera = np.reshape(self.page.evaluate(both), (2, 4, 4)).transpose(0, 2, 1)
        return np.linalg.solve(scene, camera)

    def places(self, points):
        """Where the browser draws points of the scene, from 0 to 1 across its picture."""
        pose, lens = self._pose(), self.page.evaluate("__viserMutable.camera.projectionMatrix.elements")
        local = (np.asarray(points) - pose[:3, 3]) @ pose[:3, :3]
        return 0.5 + 0.5 * local[:, :2] / local[:, 2:] * (-lens[0], lens[5])

    def handle_height(self, face):
        return self.page.evaluate(f"__viserMutable.nodePoseData['/handles/{face}'].position[2]")

    def sharp(self):
        """The picture, once it has all of the screen's pixels. The canvas is wider until the panel comes."""
        self.page.wait_for_function("""() => {
            const picture = __viserMutable.backgroundMaterial.uniforms.colorMap.value?.image;
            const { clientWidth, clientHeight } = __viserMutable.canvas;
            const stretch = (picture?.width * clientHeight) / (picture?.height * clientWidth);
            return picture?.width >= devicePixelRatio * clientWidth - 1 && Math.abs(stretch - 1) < 0.02;
        }""")
        self.page.evaluate("new Promise(drawn => requestAnimationFrame(() => requestAnimationFrame(drawn)))")
        return self.scene()

    def drag(self, start=(40, 60), by=(120, 30)):
        self.page.mouse.move(*map(float, start))
        self.page.mouse.down()
        self.page.mouse.move(*map(float, np.add(start, by)), steps=2)
        self.page.mouse.up()

    def click(self, share):
        self.page.mouse.click(*map(float, share * self.size()))

    def press(self, name):
        self.page.get_by_role("button", name=name, exact=True).click()

    def tick(self, label, on=True):
        self.page.get_by_label(label, exact=True).set_checked(on)

    def field(self, label):
        """viser does not tie a text field to its label."""
        return self.page.get_by_text(label, exact=True).locator("xpath=following::*[self::input or self::textarea][1]")

    def choose(self, label, option):
        self.field(label).click()
        self.page.get_by_role("option", name=option, exact=True).click()

    def enter(self, label, text):
        self.field(label).click()
        self.page.keyboard.type(text)
        self.page.keyboard.press("Enter")

    def move_on(self):
        """To a new place, which it returns."""
        before = self.camera()[0]
        self.drag(by=(40, 4))
        return self.at_rest(lambda place: np.linalg.norm(place - before) > 0.1)


@contextmanager
def opened(browser, url, size=(640, 400), **device):
    with browser.new_page(viewport={"width": size[0], "height": size[1]}, reduced_motion="reduce", **device) as page:
        page.set_default_timeout(1000 * PATIENCE)
        page.goto(url)
        page.get_by_role("button", name="Reset view").wait_for()
        yield Tab(page).ready()
