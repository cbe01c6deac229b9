// Puts the panels together.

import { mountCodelets } from "./codelets.js";
import { PlayerControls } from "./controls.js";
import { button, div, element, span } from "./dom.js";
import { formatInstant, formatSeconds } from "./format.js";
import { mountGraph } from "./graph.js";
import { mountInspector } from "./inspector.js";
import { mountLinks } from "./links.js";
import { drawCounts, mountMachine } from "./machine.js";
import { Stage } from "./stage.js";
import { mountSteering } from "./steering.js";
import { mountTileHistory } from "./tile_history.js";
import { mountTimeline } from "./timeline.js";
import { mountWhatIf } from "./what_if.js";

const STATUS_TEXT = { waiting: "No runtime yet", busy: "Running", idle: "Idle", paused: "Paused", closed: "Runtime closed" };
const TABS = { codelets: ["Codelets", mountCodelets], links: ["Links", mountLinks], graph: ["Task graph", mountGraph] };

function drawLiveStatus(model) {
  const status = model.get("status");
  return [span(`wb-lamp wb-lamp-${status}`), element("b", "", STATUS_TEXT[status])];
}

function drawClock(model, time) {
  const { end } = model.get("overview") ?? { end: time };
  const [first, last] = model.get("zoom") ?? [0, end];
  const now = formatInstant(time, last, (last - first) / 200);
  const mark = model.get("_predicted") ? span("wb-predicted", "Predicted") : "";
  return [element("b", "wb-clock", now), span("wb-muted", ` of ${formatSeconds(end)}`), mark];
}

function mountHeader(stage) {
  const { model } = stage;
  const [status, counts, problem] = ["status", "counts", "problem"].map((name) => div(`wb-${name}`));
  stage.watch(["machine", "status", "forgotten", "problem"], () => {
    const state = model.get("machine");
    problem.textContent = model.get("problem") ? `Not up to date. ${model.get("problem")}` : "";
    if (!stage.isPlayer) status.replaceChildren(...drawLiveStatus(model));
    if (!state) return;
    if (stage.isPlayer) status.replaceChildren(...drawClock(model, state.time));
    counts.replaceChildren(...drawCounts(state.counts, model.get("forgotten")));
  });
  return { element: div("", div("wb-header", status, counts), problem) };
}

function mountTabs(stage, names) {
  const { model } = stage;
  const panels = names.map((name) => TABS[name][1](stage).element);
  if (names.length === model.get("panels")?.length) return { element: div("", ...panels) };
  const tabs = names.map((name) => button("wb-tab", TABS[name][0], () => stage.set("tab", model.get("tab") === name ? "" : name)));
  stage.watch(["tab"], () =>
    names.forEach((name, index) => {
      panels[index].hidden = model.get("tab") !== name;
      tabs[index].setAttribute("aria-pressed", !panels[index].hidden);
    }),
  );
  return { element: div("", div("wb-tabs", ...tabs), ...panels) };
}

/** Returns a function that removes the view. `makePlot` makes the `Lanes` under the timeline. */
export async function renderView(model, el, makePlot) {
  const root = div("wb-view");
  const stage = new Stage(model, root, makePlot);
  const shown = model.get("panels") ?? ["machine", "timeline"];
  const add = (panel) => (root.append(panel.element), panel);
  root.classList.add(stage.isPlayer ? "wb-player" : "wb-dashboard");
  el.append(root);

  add(mountHeader(stage));
  if (!stage.isPlayer) add(mountSteering(stage));
  if (shown.includes("machine")) for (const mount of [mountMachine, mountTileHistory]) add(mount(stage));
  let controls = null;
  const timeline = shown.includes("timeline") && add(mountTimeline(stage, () => controls?.draw()));
  if (timeline && stage.isPlayer) {
    controls = add(new PlayerControls(model, timeline.plot));
    model.on("change:time", () => controls.follow());
    stage.onRemove(() => controls.remove());
    add(mountWhatIf(stage));
  }
  add(mountInspector(stage));
  add(mountTabs(stage, Object.keys(TABS).filter((name) => shown.includes(name))));
  if (timeline) await timeline.start();
  return () => stage.remove();
}
