// Mouse, touch and keys. Each moves the orbit, and then calls `moved`.

const KEY_STEP = 0.04; // of the picture's shorter side
const KEY_ZOOM = 1.15;
const ARROWS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };
const ZOOMS = { "+": KEY_ZOOM, "=": KEY_ZOOM, "-": 1 / KEY_ZOOM, _: 1 / KEY_ZOOM };
const WHEEL_PIXELS = [1, 30, 300]; // in a pixel, a line and a page

function followPointers(canvas, orbit, moved) {
  const pointers = new Map();
  const grip = () => {
    const [first, second = first] = pointers.values();
    const [x, y] = [(first.clientX + second.clientX) / 2, (first.clientY + second.clientY) / 2];
    return { x, y, spread: Math.hypot(first.clientX - second.clientX, first.clientY - second.clientY) };
  };
  canvas.addEventListener("pointerdown", (event) => {
    canvas.setPointerCapture(event.pointerId);
    pointers.set(event.pointerId, event);
  });
  canvas.addEventListener("pointermove", (event) => {
    if (!pointers.has(event.pointerId)) return;
    const before = grip();
    pointers.set(event.pointerId, event);
    const after = grip();
    const side = Math.min(canvas.clientWidth, canvas.clientHeight);
    const move = [(after.x - before.x) / side, (after.y - before.y) / side];
    if (pointers.size > 1 || event.buttons > 1 || event.shiftKey || event.ctrlKey) orbit.pan(...move);
    else orbit.turn(...move);
    if (before.spread && after.spread) orbit.zoom(after.spread / before.spread);
    moved();
  });
  for (const end of ["pointerup", "pointercancel"]) {
    canvas.addEventListener(end, (event) => pointers.delete(event.pointerId));
  }
  canvas.addEventListener("contextmenu", (event) => event.preventDefault());
}

function followWheel(canvas, orbit, moved) {
  const scrolled = (event) => {
    event.preventDefault();
    const pace = event.ctrlKey ? 0.01 : 0.0015; // a touchpad reports a pinch as a small scroll with Ctrl
    orbit.zoom(Math.exp(Math.max(-1, Math.min(1, -event.deltaY * WHEEL_PIXELS[event.deltaMode] * pace))));
    moved();
  };
  canvas.addEventListener("wheel", scrolled, { passive: false });
}

function followKeys(orbit, moved) {
  addEventListener("keydown", (event) => {
    if (event.ctrlKey || event.metaKey || event.altKey) return; // the browser's own shortcuts
    const move = ARROWS[event.key]?.map((sign) => sign * KEY_STEP);
    if (move && event.shiftKey) orbit.pan(...move);
    else if (move) orbit.turn(...move);
    else if (event.key in ZOOMS) orbit.zoom(ZOOMS[event.key]);
    else if (["r", "R", "Home"].includes(event.key)) orbit.reset();
    else return;
    event.preventDefault();
    moved();
  });
}
