// A level camera that orbits a pivot, or walks. A view is an array, as views.py describes it.
// Every move is made in steps too short to cross a surface, and stops where the space forbids the next.

const DISTANCE = 3, AZIMUTH = 4, ELEVATION = 5, HALF_VIEW = 6; // after the pivot's x, y and z
const WIDEST = 1.4; // the tangent of half the view along the longer side
const [GLIDE_MS, FLIGHT_MS] = matchMedia("(prefers-reduced-motion)").matches ? [1e-9, 0] : [50, 900];
const STEPS_IN_A_MARGIN = 3;
const LOOKING = 1.5; // a walker's head turns this many times further than the hand drags the scene
const STANDOFF = 0.7; // distances to near things, from which a walker sees a thing whole
const SIDESTEPS = [0, 0.35, -0.35, 0.7, -0.7, 1.05, -1.05]; // radians, by which a walker follows a wall
const GIVES = [1, -1, 2, -2, 3, -3]; // steps, by which an orbit rides over a surface

const wrapped = (angle) => angle - 2 * Math.PI * Math.round(angle / (2 * Math.PI));
const between = (from, to, share) => plus(from, minus(to, from), share);
const pivotOf = (view) => view.slice(0, 3);
const eyeOf = (view) => plus(pivotOf(view), axesOf(view)[2], -view[DISTANCE]);

/** Right, down and forward. */
function axesOf([, , , , azimuth, elevation]) {
  const [x, y, level, rise] = [Math.cos(azimuth), Math.sin(azimuth), Math.cos(elevation), Math.sin(elevation)];
  return [[-y, x, 0], [rise * x, rise * y, -level], [-level * x, -level * y, -rise]];
}

/** What must be added to a view to make it another, turning the short way. */
function change(from, to) {
  return minus(to, from).map((value, i) => (i === AZIMUTH ? wrapped(value) : value));
}

class Camera {
  #bounds; #space;
  #goal; // where the hand has put it
  #track = null; // the views that it is passing on its way there
  shape = [1, 1]; // the picture's sides, of which the shorter is 1

  constructor(home, bounds) {
    this.#bounds = bounds;
    this.#space = new Space(bounds);
    this.walks = home[DISTANCE] === 0;
    this.jumpTo(home);
  }

  get touring() {
    return Boolean(this.#track?.refuge);
  }

  // The hand's places and moves are in the picture's shorter side, right of its middle and down. The scene follows it.

  turn(right, down) {
    const gain = this.walks ? -2 * LOOKING * this.#slope() : Math.PI;
    this.#move([0, 0, 0, 0, -gain * right, gain * down, 0]);
  }

  pan(right, down) {
    const [across, downward] = axesOf(this.stop());
    const side = 2 * this.#slope() * this.#scale();
    this.#shift(plus(across.map((value) => -side * right * value), downward, -side * down));
  }

  /** Along the ground, in distances to near things. A walker who has stooped or risen comes back to eye level. */
  stride(right, ahead) {
    const [across] = axesOf(this.stop());
    const [x, y] = plus(across.map((value) => right * value), [-across[1], across[0], 0], ahead);
    const most = Math.hypot(x, y) * this.#scale();
    const rise = this.walks ? clamp(this.#space.eyeLevel(pivotOf(this.#goal)) - this.#goal[2], -most / 2, most / 2) : 0;
    this.#shift([x * this.#scale(), y * this.#scale(), rise]);
  }

  /** Toward what is shown at a place, which stays there in the picture. */
  zoom(factor, place = [0, 0]) {
    const view = this.stop();
    const { eye, ray, reach } = this.#aim(place);
    if (this.walks) {
      // One backs away level, and not into a corner, since what is behind is seen only on turning.
      const back = [-ray[0], -ray[1], 0].map((value) => value / Math.hypot(ray[0], ray[1], 1e-9));
      const room = Math.max(this.#space.hit(eye, back) - STANDOFF * this.#scale(), 0);
      const way = this.#scale() * Math.log(factor);
      const by = way > 0 ? ray.map((value) => way * value) : back.map((value) => Math.min(-way, room) * value);
      return this.#move([...by, 0, 0, 0, 0], way > 0);
    }
    const { margin, farthest } = this.#bounds;
    const forward = axesOf(view)[2];
    const isOnSubject = this.#isInBox(plus(eye, ray, reach));
    const shrink = Math.min(1 / factor, Math.max(farthest / view[DISTANCE], 1));
    const wanted = plus(eye, ray, (1 - shrink) * (isOnSubject ? reach : view[DISTANCE] / dot(ray, forward)));
    const distance = Math.max(shrink * view[DISTANCE], margin);
    this.#move([...minus(plus(wanted, forward, distance), pivotOf(view)), distance - view[DISTANCE], 0, 0, 0], false);
  }

  /** Walks to stand on the floor that is shown at a place, and says whether that is floor. */
  walkTo(place) {
    if (!this.walks) return false;
    const { eye, ray, reach } = this.#aim(place);
    const toFloor = (this.#space.eyeLevel(eye) - this.#bounds.height - eye[2]) / ray[2];
    if (ray[2] > -0.05 || reach < 0.7 * toFloor) return false;
    this.#play(this.#walked(plus(eye, ray, toFloor)), FLIGHT_MS);
    return true;
  }

  /** Goes up to what is shown at a place, and faces it. */
  approach(place) {
    const view = this.stop();
    const { eye, ray, reach } = this.#aim(place);
    const thing = plus(eye, ray, Math.min(reach, 5 * this.#scale()));
    const facing = (from, [x, y, z] = minus(eyeOf(from), thing)) => [Math.atan2(y, x), Math.atan2(z, Math.hypot(x, y))];
    if (this.walks) {
      const level = Math.hypot(...minus(thing, eye).slice(0, 2));
      const trail = this.#walked(between(eye, thing, Math.max(0, 1 - (STANDOFF * this.#scale()) / level)));
      const [walked, count] = [this.#goal, trail.length];
      this.#move(change(walked, [...walked.slice(0, AZIMUTH), ...facing(walked), view[HALF_VIEW]]));
      const turn = minus(this.#goal, walked);
      this.#play([view, ...trail.map((step, i) => plus(step, turn, (i + 1) / count))], FLIGHT_MS);
    } else if (reach < Infinity) {
      const distance = clamp(reach / 2.5, 2 * this.#bounds.margin, view[DISTANCE]);
      const target = [...this.#inBox(thing), distance, ...facing(view), view[HALF_VIEW]];
      this.#play(this.#move(change(view, target)), FLIGHT_MS);
    }
  }

  jumpTo(view) {
    [this.#goal, this.now, this.#track] = [view, view, null];
  }

  /** Straight to a view, or at once if a surface is in the way. */
  flyTo(view) {
    const from = this.stop();
    const whole = change(from, view);
    const count = this.#steps(whole);
    const trail = Array.from({ length: count }, (_, i) => plus(from, whole, i / count));
    const worst = Math.max(...[from, view].map((end) => this.#space.faults(eyeOf(end))[0]));
    const isClear = trail.every((step) => this.#space.faults(eyeOf(step))[0] <= worst);
    this.#goal = view;
    this.#play(isClear ? [...trail, view] : [view], isClear ? FLIGHT_MS : 0);
  }

  /** An author's path may pass through a surface. Whoever stops it there is put at the nearest of `refuge`. */
  tour(views, seconds, refuge) {
    this.#goal = views.at(-1);
    this.#track = { views, duration: 1000 * seconds, elapsed: 0, refuge };
  }

  /** Ends any flight or tour where it is, and gives the view from which the next move starts. */
  stop() {
    const track = this.#track;
    if (track) this.jumpTo(this.now);
    if (track?.refuge && !this.mayShow(this.now)) {
      const gap = (view) => apart(eyeOf(view), eyeOf(this.now));
      this.jumpTo(track.refuge.reduce((best, view) => (gap(view) < gap(best) ? view : best)));
    }
    return this.#goal;
  }

  /** Whether a view that came from elsewhere, such as a link, is of this kind and in the open. */
  mayShow(view) {
    const { margin } = this.#bounds;
    const isSound = view.length === 7 && view.every(Number.isFinite) && view[HALF_VIEW] > 0;
    if (!isSound || Math.sign(view[DISTANCE]) !== (this.walks ? 0 : 1) || Math.max(...view.map(Math.abs)) > 1e3) return false;
    return this.#space.faults(eyeOf(view)).every((fault) => fault < margin / 2);
  }

  /** Moves on in time, and says whether it has arrived. */
  glide(milliseconds) {
    const track = this.#track;
    if (track && (track.elapsed += milliseconds) < track.duration) {
      const time = track.elapsed / track.duration;
      const place = (track.refuge ? time : time * time * (3 - 2 * time)) * (track.views.length - 1);
      const [from, to = from] = track.views.slice(Math.floor(place), Math.floor(place) + 2);
      this.now = plus(from, change(from, to), place % 1);
      return false;
    }
    this.now = between(this.#goal, this.now, Math.exp(-milliseconds / GLIDE_MS));
    const arrived = Boolean(track) || minus(this.now, this.#goal).every((left) => Math.abs(left) < 1e-4);
    if (arrived) this.jumpTo(this.#goal);
    return arrived;
  }

  /** What `SplatRenderer.show` takes. */
  sight() {
    return { axes: axesOf(this.now).flat(), eye: eyeOf(this.now), halfHeight: this.#slope(this.now) * this.shape[1] };
  }

  #slope(view = this.#goal) {
    return Math.min(view[HALF_VIEW], WIDEST / Math.max(...this.shape));
  }

  #scale() {
    return this.#bounds.near ?? this.#goal[DISTANCE];
  }

  #aim([right, down]) {
    const view = this.stop();
    const [[across, downward, forward], side] = [axesOf(view), 2 * this.#slope()];
    const toward = plus(plus(forward, across, side * right), downward, side * down);
    const [eye, ray] = [eyeOf(view), toward.map((value) => value / Math.hypot(...toward))];
    return { eye, ray, reach: this.#space.hit(eye, ray) };
  }

  #inBox(point) {
    const [low, high] = this.#bounds.box;
    return point.map((value, i) => clamp(value, low[i], high[i]));
  }

  #isInBox(point) {
    return apart(point, this.#inBox(point)) < this.#bounds.margin;
  }

  #play(views, duration) {
    this.#track = { views, duration, elapsed: 0 };
  }

  #walked([x, y, z]) {
    return this.#shift(minus([x, y, this.#space.eyeLevel([x, y, this.#goal[2]])], pivotOf(this.#goal)));
  }

  #shift(by) {
    return this.#move([...by, 0, 0, 0, 0]);
  }

  #steps([x, y, z, outward, round, up]) {
    const arc = (this.#goal[DISTANCE] + Math.max(outward, 0)) * Math.hypot(round, up);
    const way = Math.hypot(x, y, z) + Math.abs(outward) + arc;
    return clamp(Math.ceil((STEPS_IN_A_MARGIN * way) / this.#bounds.margin), 1, 1e4);
  }

  /** Adds as much of `whole` to the goal as it can, and gives the views on the way. No step makes a fault worse. */
  #move(whole, yields = true) {
    const trail = [this.stop()];
    const count = this.#steps(whole);
    const step = whole.map((value) => value / count);
    for (let i = 0; i < count; i++) {
      const faults = this.#space.faults(eyeOf(this.#goal));
      const isFree = (view) => this.#space.faults(eyeOf(view)).every((fault, k) => fault <= faults[k]);
      const next = [step, ...(yields ? this.#detours(step) : [])].map((by) => this.#bounded(by)).find(isFree);
      if (!next) break;
      trail.push((this.#goal = next));
    }
    return trail;
  }

  #detours([x, y, z, outward, ...rest]) {
    const { margin } = this.#bounds;
    if (!this.walks) return GIVES.map((steps) => [x, y, z, outward + (steps * margin) / STEPS_IN_A_MARGIN, ...rest]);
    return SIDESTEPS.map((angle) => {
      const [cos, sin] = [Math.cos(angle), Math.sin(angle)];
      return [cos * (cos * x - sin * y), cos * (sin * x + cos * y), 0, 0, ...rest];
    });
  }

  /** The goal after a step. An author's view may lie outside the limits, and is not pulled back. */
  #bounded(step) {
    const { box, margin, farthest, middle, swing, lowest, highest } = this.#bounds;
    const goal = this.#goal;
    const centre = goal[AZIMUTH] - wrapped(goal[AZIMUTH] - middle);
    const arc = swing < Math.PI ? swing : Infinity;
    const low = [...(box ? [...box[0], margin] : Array(4).fill(-Infinity)), centre - arc, lowest, 0];
    const high = [...(box ? [...box[1], farthest] : Array(4).fill(Infinity)), centre + arc, highest, Infinity];
    return goal.map((value, i) => clamp(value + step[i], Math.min(low[i], value), Math.max(high[i], value)));
  }
}
