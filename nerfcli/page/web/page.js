// The page shows its still picture until the first live one is drawn, and again if drawing fails.

const element = (id) => document.getElementById(id);
const { body } = document;
const canvas = element("view");
const { scene, home, bounds, viewpoints, tour, seconds } = JSON.parse(element("settings").textContent);
const camera = new Camera(home, bounds);
const embedded = top !== self;
let gliding = false;
let fragment = location.hash; // that names the view, or null where only its numbers do
let linking; // the timer that puts it in the address

function enter(state, message) {
  body.dataset.state = state;
  element("status").textContent = message;
}

const renderer = new SplatRenderer(canvas, { ...scene, data: element("splats").textContent }, {
  drawn(settled) {
    if (body.dataset.state === "loading") enter("live", "");
    canvas.setAttribute("aria-busy", gliding || !settled);
  },
  failed: (reason) => enter("still", `This is a still picture, because ${reason}.`),
});

const page = {
  engaged: !embedded,
  engage(engaged) {
    page.engaged = engaged || !embedded;
    document.documentElement.classList.toggle("engaged", page.engaged);
  },
  moved(hasMoved = true) {
    if (hasMoved) body.classList.add("moved");
    if (hasMoved || fragment === "#tour") fragment = null;
    animate();
  },
};

async function animate() {
  canvas.setAttribute("aria-busy", true);
  if (gliding) return;
  gliding = true;
  clearTimeout(linking);
  for (let last = performance.now(); gliding; ) {
    const time = await new Promise(requestAnimationFrame);
    const passed = Math.max(time - last, 0);
    const sides = [canvas.clientWidth || 1, canvas.clientHeight || 1];
    camera.shape = sides.map((side) => side / Math.min(...sides));
    const strides = walkOn(passed);
    gliding = !camera.glide(passed) || strides;
    last = time;
    renderer.show(camera.sight());
    element("tour").setAttribute("aria-pressed", camera.touring);
    for (const link of links) link.setAttribute("aria-current", link.value === fragment);
  }
  const link = fragment ?? `#at=${camera.now.map((value) => +value.toFixed(4))}`;
  // Safari refuses a page that changes its address too often.
  if (!embedded) linking = setTimeout(() => history.replaceState(null, "", location.href.split("#")[0] + link), 350);
}

/** Goes to what a link's fragment names, or else home. */
function follow(named, atOnce = false) {
  const [key, value = ""] = named.slice(1).split("=");
  const numbers = value.split(/,|%2C/i).map(Number);
  const view = key === "view" ? viewpoints[value - 1] : key === "at" && camera.mayShow(numbers) && numbers;
  const tours = key === "tour" && tour.length > 0;
  if (tours) camera.tour(tour, seconds, viewpoints);
  else if (atOnce) camera.jumpTo(view || home);
  else camera.flyTo(view || home);
  fragment = view || tours ? named : "";
  if (fragment && !atOnce) body.classList.add("moved");
  animate();
}

function toggleTour() {
  if (!camera.touring) return follow("#tour");
  camera.stop();
  page.moved();
}

function leave() {
  if (embedded && document.fullscreenElement) document.exitFullscreen();
  page.engage(false);
}

const shortcuts = { r: () => follow(""), home: () => follow(""), escape: leave, ...(tour.length && { t: toggleTour }) };
const links = viewpoints.map((_, i) => {
  const link = Object.assign(document.createElement("button"), { textContent: i + 1, value: `#view=${i + 1}` });
  link.setAttribute("aria-label", `Viewpoint ${i + 1}`);
  link.onclick = shortcuts[i + 1] = () => follow(link.value);
  return element("viewpoints").appendChild(link);
});

followPointers(canvas, camera, page);
followWheel(canvas, camera, page);
const walkOn = followKeys(camera, page, shortcuts);
element("reset").onclick = shortcuts.r;
element("leave").onclick = leave;
element("enter").onclick = () => {
  page.engage(true);
  canvas.focus();
};
Object.assign(element("tour"), { hidden: !tour.length, onclick: toggleTour });
// An iPhone has no full screen, and a host may forbid it. A tab of its own is the next best thing.
element("expand").hidden = !document.fullscreenEnabled && !(embedded && location.protocol !== "about:");
element("expand").onclick = () => {
  if (!document.fullscreenEnabled) open(location.href);
  else if (document.fullscreenElement) document.exitFullscreen();
  else document.documentElement.requestFullscreen();
};
document.addEventListener("fullscreenchange", () => page.engage(Boolean(document.fullscreenElement)));
addEventListener("blur", () => document.fullscreenElement || page.engage(false));
addEventListener("hashchange", (event) => follow(new URL(event.newURL).hash));
new IntersectionObserver((seen) => seen.at(-1).isIntersecting || page.engage(false)).observe(canvas);
new ResizeObserver(animate).observe(canvas);

body.classList.toggle("walks", camera.walks);
body.classList.toggle("embedded", embedded);
page.engage(false);
follow(location.hash, true);
