// The widget: a view whose state comes from the kernel, and whose timeline Bokeh draws.

import { renderView } from "../views/view.js";
import { loadBokeh } from "./bokeh.js";
import { LanePlot } from "./plot.js";

export default () => {
  let views = 0;
  return {
    async render({ model, el }) {
      // The kernel samples only for a dashboard that is on the page.
      const report = (change) => {
        views += change;
        const showing = model.get("_showing");
        if (showing !== undefined) model.send({ visible: views > 0, showing });
      };
      const Bokeh = await loadBokeh(model);
      const remove = await renderView(model, el, (host, onZoom) => new LanePlot(Bokeh, host, onZoom));
      report(+1);
      return () => {
        remove();
        report(-1);
      };
    },
  };
};
