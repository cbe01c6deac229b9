// Starts the player on the run that the page holds.

import { element } from "../../views/dom.js";
import { renderView } from "../../views/view.js";
import { CanvasPlot } from "./canvas.js";
import { addGestures } from "./gestures.js";
import { LocalModel } from "./model.js";
import { unpackRun } from "./unpack.js";

function criticalPathSwitch(plot) {
  const box = Object.assign(element("input"), { type: "checkbox" });
  box.addEventListener("change", () => {
    plot.onlyCritical = box.checked;
    plot.setBars(plot.bars);
  });
  return element("label", "wb-critical", box, "Critical path");
}

async function startPlayer(host) {
  const run = await unpackRun(document.getElementById("run").textContent);
  const model = new LocalModel(run);
  let plot;
  host.replaceChildren();
  await renderView(model, host, (canvas, onZoom) => (plot = new CanvasPlot(canvas, onZoom)));
  addGestures(plot, {
    seek: (time) => model.set("time", time),
    togglePlay: () => host.querySelector(".wb-play").click(),
  });
  host.querySelector(".wb-hint").replaceWith(criticalPathSwitch(plot));
  matchMedia("(prefers-color-scheme: dark)").addEventListener("change", () => {
    plot.matchTheme();
    plot.setBars(plot.bars);
  });
}

const playerHost = document.getElementById("player");
startPlayer(playerHost).catch((error) => {
  playerHost.textContent = `The player cannot start (${error.message}). Export the run again, or use a newer browser.`;
  throw error;
});
