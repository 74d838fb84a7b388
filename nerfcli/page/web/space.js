// Where the surfaces are, and where an eye may be. `bounds` comes from bounds.py, and z is up.

const plus = (a, b, times = 1) => a.map((value, i) => value + times * b[i]);
const minus = (a, b) => plus(a, b, -1);
const dot = (a, b) => a[0] * b[0] + a[1] * b[1] + a[2] * b[2];
const apart = (a, b) => Math.hypot(a[0] - b[0], a[1] - b[1], a[2] - b[2]);
const clamp = (value, low, high) => Math.max(low, Math.min(high, value));

const FINGER = 0.02; // radians: a ray hits what it passes this closely

class Space {
  #bounds; #points;

  constructor(bounds) {
    this.#bounds = bounds;
    const { points, cell, corner, shape: [, columns, layers] } = bounds;
    let number = 0;
    this.#points = Float32Array.from(points.flatMap((step) => {
      number += step;
      const cells = [Math.floor(number / (columns * layers)), Math.floor(number / layers) % columns, number % layers];
      return plus(corner, cells).map((index) => index * cell);
    }));
  }

  /** By how much an eye is too near a surface, and by how much it has strayed. Both are 0 where it may be. */
  faults(eye) {
    const { margin, stands, ground } = this.#bounds;
    const [points, [x, y, z]] = [this.#points, eye];
    let least = Infinity;
    for (let i = 0; i < points.length; i += 3) {
      const dx = points[i] - x, dy = points[i + 1] - y, dz = points[i + 2] - z;
      least = Math.min(least, dx * dx + dy * dy + dz * dz);
    }
    const strayed = stands ? Math.min(...stands.map((stand) => apart(eye, stand) - stand[3])) : ground - z;
    return [margin - Math.sqrt(least), strayed].map((fault) => Math.max(fault, 0));
  }

  /** The height at which the camera was carried near a place. */
  eyeLevel(place) {
    return this.#bounds.stands.reduce((best, stand) => (apart(place, stand) < apart(place, best) ? stand : best))[2];
  }

  /** The distance to the first surface along a unit direction, or Infinity. */
  hit([x, y, z], [u, v, w]) {
    const points = this.#points;
    let [least, first] = [Infinity, Infinity];
    for (let i = 0; i < points.length; i += 3) {
      const dx = points[i] - x, dy = points[i + 1] - y, dz = points[i + 2] - z;
      const along = dx * u + dy * v + dz * w;
      const aside = Math.sqrt(Math.abs(dx * dx + dy * dy + dz * dz - along * along));
      if (along < 0 || aside > Math.max(this.#bounds.cell, FINGER * along)) continue;
      const cost = along + 5 * aside; // or a glancing ray would stop at the first point that it merely passes
      if (cost < least) [least, first] = [cost, along];
    }
    return first;
  }
}
