// The widget: a view whose state comes from the kernel, and whose timeline Bokeh draws.

import { renderView } from "../views/view.js";
import { loadBokeh } from "./bokeh.js";
import { withFallback } from "./fallback.js";
import { LanePlot } from "./plot.js";
import { overSubshell, randomId } from "./subshell.js";

export default () => {
  const page = randomId();
  let views = 0;

  /** The kernel samples, and stays paused, only for a dashboard that is on the page. */
  function reportPresence(model) {
    const report = (visible) => model.send({ page, visible, showing: model.get("_showing") });
    const onPage = (event) => report(event.type === "pageshow");
    for (const type of ["pagehide", "pageshow"]) addEventListener(type, onPage);
    // Without a subshell, the answers would only pile up behind a cell.
    const answer = (message) => message.call && model.isPrompt && report(true);
    model.on("msg:custom", answer);
    report(++views > 0);
    return () => {
      model.off("msg:custom", answer);
      for (const type of ["pagehide", "pageshow"]) removeEventListener(type, onPage);
      report(--views > 0);
    };
  }

  return {
    render: withFallback(async ({ model, el }) => {
      const isLive = model.get("_showing") !== undefined;
      if (isLive) model = await overSubshell(model);
      const Bokeh = await loadBokeh(model);
      const remove = await renderView(model, el, (host, onZoom) => new LanePlot(Bokeh, host, onZoom));
      const leave = isLive ? reportPresence(model) : () => {};
      return () => {
        remove();
        leave();
      };
    }),
  };
};
