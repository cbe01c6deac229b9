// Puts the panels together, and redraws them when the model's state changes.

import { PlayerControls } from "./controls.js";
import { div, element, span } from "./dom.js";
import { formatInstant, formatSeconds } from "./format.js";
import { drawCounts, drawMachine } from "./machine.js";
import { TimelinePanel } from "./timeline.js";

const STATUS_TEXT = { waiting: "No runtime yet", busy: "Running", idle: "Idle", closed: "Runtime closed" };

function drawLiveStatus(model) {
  const status = model.get("status");
  return [span(`wb-lamp wb-lamp-${status}`), element("b", "", STATUS_TEXT[status])];
}

function drawClock(model, time, plot) {
  const [start, end] = plot.range;
  const now = formatInstant(time, end, (end - start) / 200);
  const total = formatSeconds(model.get("overview").end);
  const mark = model.get("_predicted") ? span("wb-predicted", "Predicted") : "";
  return [element("b", "wb-clock", now), span("wb-muted", ` of ${total}`), mark];
}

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

/** Returns a function that removes the view. `makePlot` makes the `Lanes` under the timeline. */
export async function renderView(model, el, makePlot) {
  const isPlayer = model.get("time") !== undefined;
  const [status, counts, problem, machine] = ["status", "counts", "problem", "nodes"].map((name) => div(`wb-${name}`));
  const root = div(`wb-view ${isPlayer ? "wb-player" : "wb-dashboard"}`, div("wb-header", status, counts), problem, machine);
  el.append(root);

  const hint = isPlayer ? "Drag to zoom" : "Latest activity · drag to zoom";
  const timeline = new TimelinePanel(makePlot, model, hint, () => controls?.draw());
  const controls = isPlayer ? new PlayerControls(model, timeline.plot) : null;
  root.append(timeline.element, controls?.element ?? "");

  const redrawTimeline = oncePerFrame(() => timeline.draw());
  const redrawMachine = oncePerFrame(() => {
    const state = model.get("machine");
    problem.textContent = model.get("problem") ? `Not up to date. ${model.get("problem")}` : "";
    if (!isPlayer) status.replaceChildren(...drawLiveStatus(model));
    if (!state) return;
    if (isPlayer) status.replaceChildren(...drawClock(model, state.time, timeline.plot));
    counts.replaceChildren(...drawCounts(state.counts, model.get("forgotten")));
    machine.replaceChildren(drawMachine(state));
    // Never shrink, or the notebook below would jump as arrays come and go.
    machine.style.minHeight = `${machine.offsetHeight}px`;
  });
  for (const name of ["overview", "detail"]) model.on(`change:${name}`, redrawTimeline);
  for (const name of ["machine", "status", "forgotten", "problem"]) model.on(`change:${name}`, redrawMachine);
  model.on("change:zoom", () => timeline.followZoom());
  model.on("change:time", () => controls.follow());

  const resized = new ResizeObserver(redrawTimeline);
  resized.observe(timeline.canvas);
  const themed = new MutationObserver(redrawTimeline);
  themed.observe(document.body, { attributes: true });
  timeline.draw();
  timeline.followZoom();
  redrawMachine();
  await timeline.plot.mount();

  return () => {
    for (const observer of [resized, themed]) observer.disconnect();
    for (const redraw of [redrawTimeline, redrawMachine]) redraw.cancel();
    controls?.remove();
    timeline.remove();
  };
}
