// The codelets' tab: a row for each variant on each kind of device, and a plot for each codelet.

import { drawPlots, icon, logTicks, marker, named, plain, svg } from "./codelets_plot.js";
import { div, element, span, swatch } from "./dom.js";
import { formatBytes, formatCount, formatSeconds, formatShare } from "./format.js";

const DURATION = { title: "Duration against the size of the arguments", format: formatSeconds, base: 10 };
const USUAL_SHAPES = { cpu: 0, cuda: 1, opencl: 2 };

export function tableRow(tag, className, ...cells) {
  return element("tr", className, ...cells.map((cell) => element(tag, "", ...[cell].flat())));
}

const placeIn = ([low, high], value) => Math.min(Math.max(Math.log(value / low) / Math.log(high / low), 0), 1);

function drawAxis(range, ticks) {
  const labels = ticks.map((value) => {
    const [label, place] = [span("", plain(formatSeconds(value))), 100 * placeIn(range, value)];
    label.style.left = `${place}%`;
    label.style.translate = place < 1 ? "0" : place > 99 ? "-100%" : "-50%";
    return label;
  });
  return div("wb-axis", ...labels);
}

function drawHistogram({ histogram, median, colour }, range, ticks) {
  const [bins, most] = [histogram.length, Math.max(...histogram)];
  // One slow task among thousands still shows.
  const bars = histogram.map((count, bin) => (count ? `M${bin},1v${-Math.max((0.9 * count) / most, 0.12)}h1V1z` : ""));
  const upright = (value) => `M${bins * placeIn(range, value)},0V1`;
  return svg(
    "svg",
    { class: "wb-histogram", viewBox: `0 0 ${bins} 1`, preserveAspectRatio: "none" },
    svg("path", { class: "wb-gridline", d: ticks.map(upright).join("") }),
    svg("path", { d: bars.join(""), fill: colour }),
    svg("path", { class: "wb-median", d: upright(median) }),
  );
}

/** Groups the variants by codelet, and gives each a shape: its kind's, unless that is taken. */
function byCodelet(variants) {
  const groups = new Map();
  for (const variant of variants) {
    const group = groups.get(variant.codelet) ?? [];
    let shape = USUAL_SHAPES[variant.kind] ?? 3;
    while (group.some((other) => other.shape === shape)) shape++;
    const name = variant.variant && variant.variant !== variant.device ? `${variant.variant} on ${variant.device}` : variant.device;
    const describe = (point) =>
      `${name}: ${formatCount(point.count, "task")} on ${formatBytes(point.size)}, median ${formatSeconds(point.median)}`;
    groups.set(variant.codelet, [...group, { ...variant, shape, name, describe }]);
  }
  return [...groups].map(([title, series]) => ({ title, series }));
}

function drawTable(groups, { range, seconds }, room) {
  const ticks = logTicks(...range, room < 700 ? 3 : room < 1000 ? 4 : 9, 10);
  const drawRow = (each, index) =>
    tableRow(
      "td",
      index ? "" : "wb-first",
      index ? "" : div("wb-key", swatch(each.colour), named(each.codelet)),
      div("wb-key", icon(marker(each.shape, each.colour)), named(each.name)),
      formatCount(each.count),
      [formatSeconds(each.seconds), span("wb-muted wb-share", formatShare(each.seconds / seconds || 0))],
      formatSeconds(each.median),
      drawHistogram(each, range, ticks),
    );
  const head = tableRow("th", "", "Codelet", "Variant", "Tasks", "Total\u00a0time", "Median", drawAxis(range, ticks));
  return element("table", "wb-table wb-variants", head, ...groups.flatMap((group) => group.series.map(drawRow)));
}

function draw(picture, room) {
  const where = picture.zoomed ? " in the zoomed range" : "";
  if (!picture.variants.length) return [div("wb-muted", `No task has finished${where}.`)];
  const groups = byCodelet(picture.variants);
  const notes = [
    picture.zoomed ? "Only the tasks in the zoomed range are counted." : "",
    picture.omitted ? `Not shown: ${formatCount(picture.omitted, "variant")} with less time.` : "",
  ];
  return [drawTable(groups, picture, room), div("wb-muted", notes.join(" ")), ...drawPlots(groups, room, DURATION)];
}

export function mountCodelets(stage) {
  const root = div("wb-details wb-codelets");
  const redraw = () => {
    const picture = stage.model.get("codelets");
    root.replaceChildren(...(picture ? draw(picture, root.clientWidth) : []));
  };
  stage.watch(["codelets"], redraw, root);
  return { element: root };
}
