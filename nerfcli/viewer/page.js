// What viser's page lacks. The server calls the functions of `nerfcli`, and hears reports through a hidden control.
window.nerfcli = (() => {
  const MOVING_KEYS = /^(Key[WASDQE]|Arrow\w+)$/;
  let socket, address, memoryKey, memory, farewell, pressed, gap;
  let reports = 0;

  function element(parent, id, role) {
    const child = parent.appendChild(document.createElement("div"));
    child.id = id;
    if (role) child.role = role;
    return child;
  }
  const corner = element(document.body, "corner");
  const key = element(corner, "key");
  const state = element(corner, "state", "status");
  const stopped = element(document.body, "stopped", "status");
  stopped.hidden = true;
  document.title = "nerfcli";

  // viser keeps its connection in a worker, and tells only its own components how that fares.
  window.Worker = class extends Worker {
    constructor(...options) {
      super(...options);
      this.addEventListener("message", ({ data }) => {
        if (data?.type === "connected") {
          [socket, address, stopped.hidden] = [this, undefined, true];
        } else if (data?.type === "closed" && socket === this) {
          stopped.textContent = farewell ?? "The viewer has stopped.";
          stopped.hidden = false;
        }
        corner.hidden = !stopped.hidden;
      });
    }
  };

  function report(kind, value) {
    const updates = { value: JSON.stringify({ kind, value, number: reports++ }) }; // viser drops a repeated value
    if (address) socket.postMessage({ type: "send", message: { type: "GuiUpdateMessage", uuid: address, updates } });
  }

  // A photograph's view has its roll. That is undone before viser sees the gesture, so that orbiting stays level.
  function takeOver() {
    const { camera, cameraControl: controls } = window.__viserMutable ?? {};
    if (!controls?.enabled) return; // a handle is being dragged
    if (camera.up.y < 1 - 1e-9) {
      const position = controls.getPosition(camera.position.clone());
      camera.up.set(0, 1, 0);
      controls.updateCameraUp();
      controls.setPosition(...position, false);
    }
    if (memory) memory.moved = true;
    report("moved");
  }

  const listen = (type, action) => addEventListener(type, action, { capture: true, passive: false });
  const inScene = (event) => event.target instanceof HTMLCanvasElement;
  const inList = (event) => event.target.matches?.("input[aria-haspopup=listbox]");
  listen("pointerdown", (event) => (pressed = inScene(event) ? event : undefined));
  listen("pointermove", (event) => {
    if (pressed && event.buttons && (event.x !== pressed.x || event.y !== pressed.y)) takeOver();
  });
  listen("wheel", (event) => inScene(event) && takeOver());
  listen("keydown", (event) => {
    if (MOVING_KEYS.test(event.code) && !event.target.matches("input, textarea, select")) takeOver();
  });

  // A pinch magnifies as much as the fingers spread. viser's own goes by pixels, at the slow pace of its wheel.
  function magnify(factor) {
    const controls = window.__viserMutable.cameraControl;
    if (controls.enabled) controls.dollyTo(controls.distance / factor, false);
  }
  for (const type of ["touchstart", "touchmove"]) {
    listen(type, (event) => {
      const [[first, second], before] = [event.targetTouches, gap];
      gap = inScene(event) && second && Math.hypot(first.clientX - second.clientX, first.clientY - second.clientY);
      if (type === "touchmove" && before && gap) magnify(gap / before);
    });
  }
  listen("wheel", (event) => {
    if (!(event.ctrlKey && inScene(event))) return; // which is how a trackpad's pinch comes
    event.preventDefault();
    event.stopPropagation();
    magnify(Math.exp(-Math.max(-25, Math.min(event.deltaY, 25)) / 100)); // a mouse's notch would be a leap
  });

  // Typing in a list replaces its text. The server chooses, since a long list holds only some of its names.
  for (const type of ["focusin", "click", "input"]) {
    listen(type, (event) => {
      if (!inList(event)) return;
      if (type !== "input") event.target.select();
      report(`typed ${event.target.id}`, type === "input" ? event.target.value : "");
    });
  }
  listen("keydown", (event) => {
    if (event.key !== "Enter" || event.isComposing || !inList(event)) return;
    const { target } = event;
    if (document.getElementById(target.getAttribute("aria-controls"))?.querySelector("[data-combobox-selected]")) return;
    if (target.value.trim()) report(`entered ${target.id}`, target.value);
    target.blur();
  });

  // A tab's storage outlasts a reload, and no other tab shares it. A browser may forbid it.
  function stored(action) {
    try {
      return action(sessionStorage);
    } catch {
      return null;
    }
  }

  return {
    report,
    title: (text) => (document.title = text),
    farewell: (text) => (stopped.textContent = farewell = text),
    greet(control, run) {
      const { canvas, cameraControl: controls } = window.__viserMutable;
      canvas.parentElement.append(corner);
      controls.touches.two = controls.constructor.ACTION.TOUCH_TRUCK;
      // viser would give up pixels whenever frames come slowly, and keep it so at rest. This is its range without that.
      window.__viserTestpoints.devSettings.set({ fixedDpr: [1, 2] });
      if (memoryKey !== `nerfcli ${run}`) memory = stored((storage) => JSON.parse(storage.getItem(`nerfcli ${run}`)));
      [address, memoryKey] = [control, `nerfcli ${run}`];
      report("hello", memory);
    },
    remember(latest) {
      memory = latest;
      stored((storage) => storage.setItem(memoryKey, JSON.stringify(memory)));
    },
    state: (text) => (state.textContent = text),
    key(labels, colors) {
      key.replaceChildren(...labels.map((textContent) => Object.assign(document.createElement("span"), { textContent })));
      key.style.setProperty("--ramp", colors.length ? `linear-gradient(to right, ${colors})` : "none");
      key.classList.toggle("ramp", colors.length > 0);
    },
  };
})();
