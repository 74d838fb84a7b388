// The page shows its still picture until the first live one is drawn, and again if drawing fails.

const element = (id) => document.getElementById(id);
const canvas = element("view");
const { scene, start } = JSON.parse(element("settings").textContent);
const orbit = new Orbit(start);
let gliding = false;

function enter(state, message) {
  document.body.dataset.state = state;
  element("status").textContent = message;
}

enter("loading", "Loading…");
const renderer = new SplatRenderer(canvas, { ...scene, data: element("splats").textContent }, {
  drawn(settled) {
    if (document.body.dataset.state === "loading") enter("live", "");
    canvas.setAttribute("aria-busy", gliding || !settled);
  },
  failed: (reason) => enter("still", `This is a still picture, because ${reason}.`),
});

async function moved() {
  canvas.setAttribute("aria-busy", true);
  if (gliding) return;
  gliding = true;
  for (let last = performance.now(); gliding; ) {
    const time = await new Promise(requestAnimationFrame);
    gliding = !orbit.glide(Math.max(time - last, 0));
    last = time;
    renderer.show(orbit.view(canvas.clientWidth || 1, canvas.clientHeight || 1));
  }
}

followPointers(canvas, orbit, moved);
followWheel(canvas, orbit, moved);
followKeys(orbit, moved);
element("reset").addEventListener("click", () => {
  orbit.reset();
  moved();
});
new ResizeObserver(moved).observe(canvas);
