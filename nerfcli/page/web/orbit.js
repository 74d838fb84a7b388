// A camera that turns about a pivot and stays level, in a space where z is up.

const STEEPEST = Math.PI / 2;
const NEAREST = 0.1, FURTHEST = 20; // times the starting distance
const WIDEST = 1.4; // the tangent of half the view along the longer side
const GLIDE_MS = 50;

/** `start` has `pivot`, `distance`, `azimuth`, `elevation`, and `halfView` along the picture's shorter side. */
class Orbit {
  constructor(start) {
    this.start = start;
    this.goal = this.#starting();
    this.now = this.#starting();
  }

  #starting() {
    const { pivot: [x, y, z], distance, azimuth, elevation } = this.start;
    return { x, y, z, distance, azimuth, elevation };
  }

  reset() {
    const turns = Math.round((this.now.azimuth - this.start.azimuth) / (2 * Math.PI));
    this.now.azimuth -= 2 * Math.PI * turns; // the short way back
    this.goal = this.#starting();
  }

  // Moves of the hand are in the picture's shorter side, to the right and down. The scene follows the hand.

  turn(right, down) {
    this.goal.azimuth -= Math.PI * right;
    this.goal.elevation = Math.max(-STEEPEST, Math.min(STEEPEST, this.goal.elevation + Math.PI * down));
  }

  pan(right, down) {
    const side = 2 * this.start.halfView * this.goal.distance;
    this.#movePivot([-right * side, -down * side, 0]);
  }

  /** Zooming in never ends: close to the pivot, the camera pushes it ahead, and so can cross a room. */
  zoom(factor) {
    const wanted = Math.min(this.goal.distance / factor, FURTHEST * this.start.distance);
    this.goal.distance = Math.max(wanted, NEAREST * this.start.distance);
    this.#movePivot([0, 0, this.goal.distance - wanted]);
  }

  #movePivot([right, down, forward]) {
    const axes = Orbit.#axes(this.goal);
    [..."xyz"].forEach((key, i) => (this.goal[key] += right * axes[i] + down * axes[3 + i] + forward * axes[6 + i]));
  }

  static #axes({ azimuth, elevation }) {
    const [x, y, level, rise] = [Math.cos(azimuth), Math.sin(azimuth), Math.cos(elevation), Math.sin(elevation)];
    return [-y, x, 0, rise * x, rise * y, -level, -level * x, -level * y, -rise];
  }

  /** Moves towards the goal, and says whether it has arrived. */
  glide(milliseconds) {
    const keys = Object.keys(this.goal);
    const left = Math.exp(-milliseconds / GLIDE_MS);
    for (const key of keys) this.now[key] = this.goal[key] + (this.now[key] - this.goal[key]) * left;
    const arrived = keys.every((key) => Math.abs(this.now[key] - this.goal[key]) < 1e-4);
    if (arrived) this.now = { ...this.goal };
    return arrived;
  }

  /** What `SplatRenderer.show` takes, for a picture of this shape. */
  view(width, height) {
    const { x, y, z, distance } = this.now;
    const axes = Orbit.#axes(this.now);
    const perPixel = Math.min(this.start.halfView / Math.min(width, height), WIDEST / Math.max(width, height));
    return { axes, eye: [x, y, z].map((value, i) => value - distance * axes[6 + i]), halfHeight: perPixel * height };
  }
}
