// Mouse, touch and keys. Each moves the camera, and then calls `page.moved`. Unless `page.engaged`, they are the host's.

const KEY_STEP = 0.04; // of the picture's shorter side
const KEY_ZOOM = 1.15;
const ARROWS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };
const ZOOMS = { "+": KEY_ZOOM, "=": KEY_ZOOM, "-": 1 / KEY_ZOOM, _: 1 / KEY_ZOOM };
const STRIDES = { KeyW: [0, 1], KeyA: [-1, 0], KeyS: [0, -1], KeyD: [1, 0] }; // by their places, on any keyboard
const PACE = 0.8e-3; // distances to near things in a millisecond
const FIRST_STRIDE_MS = 120; // a key that is only tapped counts as held this long
const WHEEL_PIXELS = [1, 30, 300]; // in a pixel, a line and a page
const TAP_PIXELS = 8, DOUBLE_TAP_PIXELS = 40, DOUBLE_TAP_MS = 400;

function placeOf({ clientX, clientY }, canvas) {
  const side = Math.min(canvas.clientWidth, canvas.clientHeight);
  return [(clientX - canvas.clientWidth / 2) / side, (clientY - canvas.clientHeight / 2) / side];
}

const pixelsApart = (one, other) => Math.hypot(one.clientX - other.clientX, one.clientY - other.clientY);

function followPointers(canvas, camera, page) {
  const pointers = new Map();
  let pressed = null; // the press that may yet be a tap
  let tapped = null; // the tap that may yet be a double one, and whether it began a walk
  const grip = () => {
    const [first, second = first] = pointers.values();
    return { place: between(placeOf(first, canvas), placeOf(second, canvas), 0.5), spread: pixelsApart(first, second) };
  };
  canvas.addEventListener("pointerdown", (event) => {
    pressed = page.engaged && !pointers.size ? event : null;
    if (event.pointerType === "mouse") page.engage(true); // a finger may only be passing by
    if (!page.engaged) return;
    canvas.setPointerCapture(event.pointerId);
    pointers.set(event.pointerId, event);
  });
  canvas.addEventListener("pointermove", (event) => {
    if (!pointers.has(event.pointerId) || (pressed && pixelsApart(pressed, event) < TAP_PIXELS)) return;
    pressed = null;
    const before = grip();
    pointers.set(event.pointerId, event);
    const after = grip();
    const move = minus(after.place, before.place);
    if (pointers.size > 1 || event.buttons > 1 || event.shiftKey || event.ctrlKey) camera.pan(...move);
    else camera.turn(...move);
    if (before.spread && after.spread) camera.zoom(after.spread / before.spread, after.place);
    page.moved();
  });
  for (const end of ["pointerup", "pointercancel"]) {
    canvas.addEventListener(end, (event) => pointers.delete(event.pointerId));
  }
  canvas.addEventListener("click", (event) => {
    page.engage(true);
    if (!pressed) return;
    // Safari on a phone counts no clicks.
    const isQuick = tapped && (event.detail === 2 || event.timeStamp - tapped.event.timeStamp < DOUBLE_TAP_MS);
    const isDouble = isQuick && pixelsApart(event, tapped.event) < DOUBLE_TAP_PIXELS;
    if (isDouble && !tapped.walks) camera.approach(placeOf(event, canvas));
    tapped = isDouble ? null : { event, walks: camera.walkTo(placeOf(event, canvas)) };
    page.moved(isDouble || tapped.walks);
  });
  canvas.addEventListener("contextmenu", (event) => event.preventDefault());
}

function followWheel(canvas, camera, page) {
  const scrolled = (event) => {
    if (!page.engaged) return;
    event.preventDefault();
    const pace = event.ctrlKey ? 0.01 : 0.0015; // a touchpad reports a pinch as a small scroll with Ctrl
    const pixels = event.deltaY * WHEEL_PIXELS[event.deltaMode];
    camera.zoom(Math.exp(clamp(-pixels * pace, -1, 1)), placeOf(event, canvas));
    page.moved();
  };
  canvas.addEventListener("wheel", scrolled, { passive: false });
}

/** `shortcuts` has what other keys do. Gives a function that walks on for so many milliseconds, if a key is held. */
function followKeys(camera, page, shortcuts) {
  const held = new Map(); // from when each key moves the camera again
  const stride = (code, milliseconds) => camera.stride(...STRIDES[code].map((sign) => sign * PACE * milliseconds));
  addEventListener("keydown", (event) => {
    if (!page.engaged || event.ctrlKey || event.metaKey || event.altKey) return; // the browser's own shortcuts
    const move = ARROWS[event.key]?.map((sign) => sign * KEY_STEP * (camera.walks ? -2 : 1));
    const shortcut = shortcuts[event.key.toLowerCase()];
    if (move && event.shiftKey) camera.pan(...move);
    else if (move) camera.turn(...move);
    else if (event.key in ZOOMS) camera.zoom(ZOOMS[event.key]);
    else if (shortcut) shortcut();
    else if (!(event.code in STRIDES)) return;
    else if (!held.has(event.code)) {
      held.set(event.code, performance.now() + FIRST_STRIDE_MS);
      stride(event.code, FIRST_STRIDE_MS);
    }
    event.preventDefault();
    if (!shortcut) page.moved();
  });
  addEventListener("keyup", (event) => (event.key === "Meta" ? held.clear() : held.delete(event.code))); // macOS hides others
  addEventListener("blur", () => held.clear());
  return (milliseconds) => {
    for (const [code, since] of held) stride(code, clamp(performance.now() - since, 0, Math.min(milliseconds, 200)));
    return held.size > 0;
  };
}
