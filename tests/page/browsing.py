"""Using a page in a real browser that has no network."""

import base64
import io
import math
import re
from contextlib import contextmanager

import numpy as np
from PIL import Image

SIZE = 240, 180


@contextmanager
def opened(browser, path, size=SIZE, before="", link="", **options):
    with browser.new_context(viewport={"width": size[0], "height": size[1]}, offline=True, **options) as context:
        page, complaints = context.new_page(), []
        page.set_default_timeout(120_000)
        page.add_init_script(before)
        page.on("pageerror", complaints.append)
        page.on("console", lambda message: message.type == "error" and complaints.append(message.text))
        page.on(
            "request",
            lambda request: re.match("file:.*html(#|$)|blob:|data:", request.url) or complaints.append(request),
        )
        page.goto(f"file://{path}{link}")
        yield page
        assert complaints == []


def settle(page):
    page.evaluate("new Promise(done => requestAnimationFrame(() => requestAnimationFrame(done)))")
    page.wait_for_function("() => document.querySelector('[data-state=live] #view[aria-busy=false]')")


def shown(page):
    settle(page)
    data = page.locator("#view").evaluate("canvas => canvas.toDataURL()").partition(",")[2]
    return np.asarray(Image.open(io.BytesIO(base64.b64decode(data))).convert("RGB")) / 255


def psnr(one, other):
    return -10 * math.log10(np.mean((one - other) ** 2) + 1e-12)


def blot(picture):
    """The centre and the spread, in pixels, of what is not white."""
    places = np.argwhere(picture.min(-1) < 0.8)[:, ::-1]
    return places.mean(0), places.std(0).mean()


def drag(page, by, button="left"):
    page.mouse.move(30, 90)
    page.mouse.down(button=button)
    page.mouse.move(30 + by[0], 90 + by[1], steps=2)
    page.mouse.up(button=button)


def touch(page, start, *moves, end="touchEnd"):
    session = page.context.new_cdp_session(page)
    for kind, fingers in (("touchStart", start), *(("touchMove", move) for move in moves), (end, [])):
        session.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": [{"x": x, "y": y} for x, y in fingers]})
