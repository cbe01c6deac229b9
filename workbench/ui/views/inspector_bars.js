// The inspector's stacked bars: what the scheduler expected, and what then happened.

import { div, element, span } from "./dom.js";
import { formatBytes, formatCount, formatSeconds } from "./format.js";

const WAITS = { predecessors: "for predecessors", worker: "for a worker", data: "for data", overhead: "overhead", running: "running" };
const ESTIMATES = { wait: "wait", transfer: "transfer", conversion: "conversion", duration: "run" };

/** The style sheet colours a part by its name. The task itself has its codelet's colour. */
function part(className, name, colour) {
  const made = span(`${className} wb-part-${name}`);
  made.style.setProperty("--codelet", colour);
  return made;
}

function drawStack(names, seconds, longest, colour) {
  const segments = Object.keys(names).filter((name) => seconds[name] > 0).map((name) => {
    const segment = part("wb-segment", name, colour);
    segment.style.width = `${(100 * seconds[name]) / longest}%`;
    segment.title = `${formatSeconds(seconds[name])} ${names[name]}`;
    return segment;
  });
  return div("wb-stack", ...segments);
}

function drawKeys(names, seconds, colour) {
  // Less than a nanosecond is rounding.
  const shown = Object.keys(names).filter((name) => seconds[name] >= 1e-9);
  return shown.map((name) => span("wb-key", part("wb-swatch", name, colour), formatSeconds(seconds[name]), span("wb-muted", `\u00a0${names[name]}`)));
}

export function drawWaits({ waits, colour, end }) {
  const total = Object.values(waits).reduce((sum, seconds) => sum + seconds);
  const heading = div("wb-heading", span("", "Waits"), span("wb-keys wb-muted", `${formatSeconds(total)} from its call ${end === null ? "until now" : "to its end"}`));
  return [heading, drawStack(WAITS, waits, total, colour), div("wb-keys", ...drawKeys(WAITS, waits, colour))];
}

export function drawPlacement([{ why, options, omitted }, colour, took, predicted]) {
  const longest = Math.max(...options.map((option) => option.finish));
  const drawOption = (option) => {
    const notes = [
      option.chosen && took ? `it ${predicted ? "would take" : "took"} ${formatSeconds(took)}` : "",
      option.missing ? `${formatBytes(option.missing)} to fetch` : "",
    ];
    return div(
      `wb-option${option.chosen ? " wb-picked" : ""}`,
      element(option.chosen ? "b" : "span", "", `${option.chosen ? "✓ " : ""}${option.node}`),
      drawStack(ESTIMATES, option, longest, colour),
      span("wb-amount", formatSeconds(option.finish)),
      div("wb-keys", ...drawKeys(ESTIMATES, option, colour), ...notes.filter(Boolean).map((note) => span("wb-muted", `(${note})`))),
    );
  };
  const key = options.length ? span("wb-keys wb-muted", `expected time to finish${omitted ? `, without ${formatCount(omitted, "other node")}` : ""}`) : "";
  return [div("wb-heading", "Why it was placed there"), div("wb-why", why), ...(key ? [div("wb-options", key, ...options.map(drawOption))] : [])];
}
