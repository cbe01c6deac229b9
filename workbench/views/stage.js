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
  }

  /** Draws soon, and again when any of these names changes, the theme does, or `sized` resizes. */
  watch(names, draw, sized = null) {
    const redraw = oncePerFrame(draw);
    for (const name of names) this.model.on(`change:${name}`, redraw);
    const themed = new MutationObserver(redraw);
    themed.observe(document.body, { attributes: true });
    const resized = new ResizeObserver(redraw);
    if (sized) resized.observe(sized);
    this.onRemove(() => [themed.disconnect(), resized.disconnect(), redraw.cancel()]);
    redraw();
    return redraw;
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
