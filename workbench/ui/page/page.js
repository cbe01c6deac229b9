// Starts the player on the run that the page holds.

import { followKeys } from "../views/timeline_gestures.js";
import { renderView } from "../views/view.js";
import { CanvasPlot } from "./canvas.js";
import { LocalModel } from "./model.js";
import { unpackRun } from "./unpack.js";

async function startPlayer(host) {
  const run = await unpackRun(document.getElementById("run").textContent);
  const model = new LocalModel(run);
  let plot;
  host.replaceChildren();
  await renderView(model, host, (canvas, onZoom) => (plot = new CanvasPlot(canvas, onZoom)));
  followKeys(plot, document, { " ": () => host.querySelector(".wb-play").click() });
  // A view looks at its colours again when an attribute of the body changes.
  matchMedia("(prefers-color-scheme: dark)").addEventListener("change", ({ matches }) => {
    document.body.dataset.dark = matches;
  });
}

const playerHost = document.getElementById("player");
startPlayer(playerHost).catch((error) => {
  playerHost.textContent = `The player cannot start (${error.message}). Export the run again, or use a newer browser.`;
  throw error;
});
