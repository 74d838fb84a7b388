// Draws Gaussian splats on a canvas with WebGL2. SOURCES holds the text of worker.js and of the shaders.

const MAX_PIXELS = 2.5e6; // blending costs by the pixel, and splats hold no finer detail
const EVERYWHERE = [[-1e30, -1e30, -1e30], [1e30, 1e30, 1e30]];

/**
 * `scene` comes from packing.py. `listener` has `drawn(settled)`, which is called after each picture, and
 * `failed(reason)`, after which nothing is drawn.
 */
class SplatRenderer {
  #gl; #scene; #listener; #worker; #program; #targetFrame; #size;
  #width; // of the textures
  #view = null; // the latest that was asked for
  #sortedFor = null; // the direction of view that the order suits, as text
  #loaded = false; #sorting = false; #drawing = false; #stale = false; #failed = false;

  constructor(canvas, scene, listener) {
    this.#scene = scene;
    this.#listener = listener;
    this.#gl = canvas.getContext("webgl2", { alpha: false, antialias: false, depth: false, preserveDrawingBuffer: true });
    if (!this.#gl) {
      this.#fail("this browser has no WebGL2, or has it turned off");
      return;
    }
    canvas.addEventListener("webglcontextlost", () => this.#fail("the browser took WebGL2 away; reload to try again"));
    this.#load().catch((error) => this.#fail(error.message));
  }

  /**
   * Draws as soon as the last picture is done. `view` has `axes` (right, down and forward: nine numbers), `eye`,
   * `halfHeight` (the tangent of half the vertical field of view) and, to draw only a part, the corners of a `box`.
   */
  show(view) {
    this.#view = view;
    this.#stale = true;
    this.#advance();
  }

  #fail(reason) {
    if (!this.#failed) this.#listener.failed(reason);
    this.#failed = true;
  }

  #ask(request) {
    return new Promise((resolve, reject) => {
      this.#worker.onmessage = (event) => resolve(event.data);
      this.#worker.onerror = () => reject(new Error("the scene could not be unpacked; the file may be damaged"));
      this.#worker.postMessage(request);
    });
  }

  async #load() {
    const gl = this.#gl;
    const { count, texels } = this.#scene;
    const side = gl.getParameter(gl.MAX_TEXTURE_SIZE);
    if (count * texels > side * side) throw new Error("the scene is too large for this device's WebGL2");
    this.#width = count * texels > 2048 * side ? side : 2048;
    this.#worker = new Worker(URL.createObjectURL(new Blob([SOURCES["worker.js"]], { type: "text/javascript" })));
    const unpacked = this.#ask({ scene: this.#scene, width: this.#width });
    this.#link();
    this.#prepareQuads(count);
    this.#prepareTarget();
    for (const [unit, name] of ["splats", "order"].entries()) {
      gl.activeTexture(gl.TEXTURE0 + unit);
      gl.bindTexture(gl.TEXTURE_2D, gl.createTexture());
      gl.texParameteri(gl.TEXTURE_2D, gl.TEXTURE_MIN_FILTER, gl.NEAREST);
      gl.texParameteri(gl.TEXTURE_2D, gl.TEXTURE_MAG_FILTER, gl.NEAREST);
      gl.uniform1i(this.#uniform(name), unit);
    }
    this.#upload(0, gl.RGBA32UI, gl.RGBA_INTEGER, 4, await unpacked);
    if (gl.getError()) throw new Error("this device's WebGL2 has too little memory for the scene");
    this.#loaded = true;
    this.#advance();
  }

  #link() {
    const gl = this.#gl;
    const { coefficients, texels, scaleUnit } = this.#scene;
    const constants = { COEFFICIENTS: coefficients, TEXELS: texels, SCALE_UNIT: scaleUnit.toExponential() };
    const preamble = ["#version 300 es", ...Object.entries(constants).map(([name, value]) => `#define ${name} ${value}`)];
    this.#program = gl.createProgram();
    for (const [kind, name] of [[gl.VERTEX_SHADER, "splat.vert"], [gl.FRAGMENT_SHADER, "splat.frag"]]) {
      const shader = gl.createShader(kind);
      gl.shaderSource(shader, [...preamble, SOURCES[name]].join("\n"));
      gl.compileShader(shader);
      gl.attachShader(this.#program, shader);
    }
    gl.linkProgram(this.#program);
    if (!gl.getProgramParameter(this.#program, gl.LINK_STATUS)) {
      const logs = gl.getAttachedShaders(this.#program).map((shader) => gl.getShaderInfoLog(shader));
      throw new Error(`WebGL2 refused the shaders: ${logs.join("") || gl.getProgramInfoLog(this.#program)}`);
    }
    gl.useProgram(this.#program);
  }

  /** One mesh of all the quads, since instances of four vertices leave most of a GPU idle. */
  #prepareQuads(count) {
    const gl = this.#gl;
    const corners = [0, 1, 2, 2, 1, 3];
    const indices = new Uint32Array(6 * count);
    for (let i = 0; i < indices.length; i++) indices[i] = 4 * Math.floor(i / 6) + corners[i % 6];
    gl.bindBuffer(gl.ELEMENT_ARRAY_BUFFER, gl.createBuffer());
    gl.bufferData(gl.ELEMENT_ARRAY_BUFFER, indices, gl.STATIC_DRAW);
  }

  /** Splats are blended off screen, where half floats keep faint layers and colours above 1. */
  #prepareTarget() {
    const gl = this.#gl;
    const target = gl.createRenderbuffer();
    gl.bindRenderbuffer(gl.RENDERBUFFER, target);
    this.#targetFrame = gl.createFramebuffer();
    gl.bindFramebuffer(gl.FRAMEBUFFER, this.#targetFrame);
    gl.framebufferRenderbuffer(gl.FRAMEBUFFER, gl.COLOR_ATTACHMENT0, gl.RENDERBUFFER, target);
    gl.enable(gl.BLEND);
    gl.blendFunc(gl.ONE, gl.ONE_MINUS_SRC_ALPHA);
    gl.clearColor(...Array(3).fill(this.#scene.background), 1);
  }

  #uniform(name) {
    return this.#gl.getUniformLocation(this.#program, name);
  }

  #upload(unit, storage, format, channels, words) {
    const gl = this.#gl;
    const height = words.length / channels / this.#width;
    gl.activeTexture(gl.TEXTURE0 + unit);
    gl.texImage2D(gl.TEXTURE_2D, 0, storage, this.#width, height, 0, format, gl.UNSIGNED_INT, words);
  }

  /** At most one sort and one picture are under way. A picture takes the latest order, and never waits for the next. */
  #advance() {
    if (!this.#loaded || !this.#view || this.#failed) return;
    const forward = this.#view.axes.slice(6);
    if (!this.#sorting && String(forward) !== this.#sortedFor) this.#sort(forward).catch((error) => this.#fail(error.message));
    if (!this.#drawing && this.#stale && this.#sortedFor) this.#draw();
  }

  async #sort(forward) {
    this.#sorting = true;
    this.#upload(1, this.#gl.R32UI, this.#gl.RED_INTEGER, 1, await this.#ask({ forward }));
    this.#sortedFor = String(forward);
    this.#sorting = false;
    this.show(this.#view);
  }

  /** The size to draw at. A picture much smaller than the photographs is averaged from one twice as wide. */
  #resize(fittedHeight) {
    const gl = this.#gl;
    const { clientWidth, clientHeight } = gl.canvas;
    const ratio = Math.min(devicePixelRatio, Math.sqrt(MAX_PIXELS / (clientWidth * clientHeight)));
    const [width, height] = [clientWidth, clientHeight].map((side) => Math.max(1, Math.round(side * ratio)));
    const fine = fittedHeight > 1.5 * height && 4 * width * height <= MAX_PIXELS ? 2 : 1;
    if (String([width, height, fine]) !== this.#size) {
      this.#size = String([width, height, fine]);
      Object.assign(gl.canvas, { width, height });
      const halves = gl.getExtension("EXT_color_buffer_float") ?? gl.getExtension("EXT_color_buffer_half_float");
      gl.renderbufferStorage(gl.RENDERBUFFER, halves ? gl.RGBA16F : gl.RGBA8, fine * width, fine * height);
      gl.viewport(0, 0, fine * width, fine * height);
    }
    return [fine * width, fine * height];
  }

  async #draw() {
    const gl = this.#gl;
    const { axes, eye, halfHeight, box } = this.#view;
    const gap = ([x, y, z]) => Math.hypot(x - eye[0], y - eye[1], z - eye[2]);
    const fitted = this.#scene.cameras.reduce((best, camera) => (gap(camera) < gap(best) ? camera : best));
    const [width, height] = this.#resize(2 * halfHeight * fitted[3]);
    const [low, high] = box ?? EVERYWHERE;
    this.#drawing = true;
    this.#stale = false;
    gl.uniformMatrix3fv(this.#uniform("axes"), false, axes);
    gl.uniform3fv(this.#uniform("eye"), eye);
    gl.uniform1f(this.#uniform("focal"), height / 2 / halfHeight);
    gl.uniform2f(this.#uniform("size"), width, height);
    gl.uniform4fv(this.#uniform("fitted"), fitted);
    gl.uniform3fv(this.#uniform("keptLow"), low);
    gl.uniform3fv(this.#uniform("keptHigh"), high);
    gl.bindFramebuffer(gl.FRAMEBUFFER, this.#targetFrame);
    gl.clear(gl.COLOR_BUFFER_BIT);
    gl.drawElements(gl.TRIANGLES, 6 * this.#scene.count, gl.UNSIGNED_INT, 0);
    gl.bindFramebuffer(gl.DRAW_FRAMEBUFFER, null);
    gl.blitFramebuffer(0, 0, width, height, 0, 0, gl.canvas.width, gl.canvas.height, gl.COLOR_BUFFER_BIT, gl.LINEAR);
    await this.#finished();
    this.#drawing = false;
    if (!this.#failed) this.#listener.drawn(!this.#stale && !this.#sorting);
    this.#advance();
  }

  /** Waits for the GPU without blocking, so that a slow one drops frames instead of falling behind the hand. */
  async #finished() {
    const gl = this.#gl;
    const fence = gl.fenceSync(gl.SYNC_GPU_COMMANDS_COMPLETE, 0);
    gl.flush();
    do await new Promise((wake) => setTimeout(wake, 4));
    while (gl.getSyncParameter(fence, gl.SYNC_STATUS) === gl.UNSIGNALED);
    gl.deleteSync(fence);
  }
}
