// What every panel is given: the model, and ways to follow it that end with the view.

/** Calls `draw` once before the next paint, however often it is asked. A hidden tab never does. */
function oncePerFrame(draw) {
  let frame = null;
  const request = () => {
    frame ??= requestAnimationFrame(() => {
      frame = null;
      draw();
    });
  };
  request.cancel = () => cancelAnimationFrame(frame);
  return request;
}

export class Stage {
  /** `makePlot` makes the `Lanes` under the timeline. */
  constructor(model, root, makePlot) {
    this.model = model;
    this.root = root;
    this.makePlot = makePlot;
    this.isPlayer = model.get("time") !== undefined;
    this.cleanups = [];
    this.faults = new Map();
    this.onFault = () => {};
  }

  /** Draws soon, and again when any of these names changes, the theme does, or `sized` resizes. */
  watch(names, draw, sized = null) {
    const redraw = oncePerFrame(() => this.attempt(draw));
    for (const name of names) this.model.on(`change:${name}`, redraw);
    const themed = new MutationObserver(redraw);
    themed.observe(document.body, { attributes: true });
    const resized = new ResizeObserver(redraw);
    if (sized) resized.observe(sized);
    this.onRemove(() => [themed.disconnect(), resized.disconnect(), redraw.cancel()]);
    redraw();
    return redraw;
  }

  /** Calls a panel's code. An error in it shows in the view, and leaves the other panels alone. */
  attempt(action) {
    try {
      const result = action();
      if (this.faults.delete(action)) this.onFault();
      return result;
    } catch (error) {
      console.error(error);
      this.faults.set(action, String(error));
      this.onFault();
    }
  }

  /** The stage of the panels that show one run of several. To them, it is the only one. */
  ofShownRun() {
    const whole = this.model;
    const get = (name) => {
      if (name !== "selection") return whole.get(name);
      const { run, ...selection } = whole.get(name) ?? {};
      return selection;
    };
    const set = (name, value) => {
      const run = (whole.get("_shown") ?? 0) - 1;
      const isOfOther = name === "selection" && run >= 0 && Object.keys(value).length;
      this.set(name, isOfOther ? { ...value, run } : value);
    };
    const pass = (method) => (...given) => whole[method](...given);
    const model = { get, on: pass("on"), send: pass("send"), isLocal: whole.isLocal };
    return Object.assign(Object.create(this), { model, set });
  }

  set(name, value) {
    this.model.set(name, value);
    this.model.save_changes();
  }

  setOption(name, value) {
    this.set("options", { ...this.model.get("options"), [name]: value });
  }

  onRemove(cleanup) {
    this.cleanups.push(cleanup);
  }

  remove() {
    for (const cleanup of this.cleanups) cleanup();
  }
}
