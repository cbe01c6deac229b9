// Small log-log plots of a measure against size, with a model's curve.

import { div, span } from "./dom.js";
import { formatBytes } from "./format.js";

const HEIGHT = 150;
const MARGIN = { left: 62, right: 6, top: 8, bottom: 20 };
const NARROWEST = 235;
const WIDEST = 520;
const GAP = 14;
const SHAPES = [
  "M-3.6,0a3.6,3.6 0 1,0 7.2,0a3.6,3.6 0 1,0 -7.2,0",
  "M-3.2,-3.2h6.4v6.4h-6.4z",
  "M0,-4.4L4.2,3.2H-4.2z",
  "M0,-4.6L4.6,0L0,4.6L-4.6,0z",
  "M0,4.4L4.2,-3.2H-4.2z",
];

export function svg(tag, attributes, ...children) {
  const made = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, value);
  made.append(...children);
  return made;
}

/** A small picture in a line of text, with its origin in the middle. */
export function icon(...children) {
  return svg("svg", { class: "wb-icon", viewBox: "-8 -8 16 16" }, ...children);
}

export function marker(shape, colour) {
  return svg("path", { class: "wb-marker", d: SHAPES[shape % SHAPES.length], fill: colour });
}

/** A name that gives way in the middle, since long ones often differ only at the end. */
export function named(text) {
  const letters = [...text];
  const tail = letters.length > 16 ? letters.splice(-7) : [];
  const made = span("wb-name", span("wb-clipped", letters.join("")), tail.join(""));
  made.title = text;
  return made;
}

/** Round labels need no ".00". */
export function plain(text) {
  return text.replace(/\.0+ /, " ");
}

const powers = (base, first, last) => Array.from({ length: last - first + 1 }, (_, index) => base ** (first + index));

/** At most `most` round values in a range: powers of 2, or else of 10, or 1, 2 and 5 times those. */
export function logTicks(low, high, most, base) {
  const all = powers(base, Math.floor(Math.log(low) / Math.log(base)), Math.ceil(Math.log(high) / Math.log(base)));
  const within = (values) => values.filter((value) => value >= low * 0.999 && value <= high * 1.001);
  const fine = within(all.flatMap((value) => [value, 2 * value, 5 * value]));
  if (base === 10 && fine.length <= most) return fine;
  const stride = Math.ceil(within(all).length / most);
  return within(all).filter((_, index) => index % stride === 0);
}

/** Spans `values` with some air, and at least a factor of 6, lest noise look like a trend. */
function logScale(values, from, to) {
  const [least, most] = [Math.log(Math.min(...values)), Math.log(Math.max(...values))];
  const air = Math.max(0.06 * (most - least), (Math.log(6) - (most - least)) / 2);
  const scale = (value) => from + ((to - from) * (Math.log(value) - least + air)) / (most - least + 2 * air);
  return Object.assign(scale, { range: [Math.exp(least - air), Math.exp(most + air)] });
}

function drawAxes(x, y, width, measure) {
  const [right, bottom] = [width - MARGIN.right, HEIGHT - MARGIN.bottom];
  const sizes = logTicks(...x.range, Math.floor((right - MARGIN.left) / 56), 2).filter((size) => size >= 1);
  return [
    svg("rect", { class: "wb-backdrop", x: MARGIN.left, y: MARGIN.top, width: right - MARGIN.left, height: bottom - MARGIN.top }),
    ...logTicks(...y.range, 5, measure.base).flatMap((value) => [
      svg("path", { class: "wb-gridline", d: `M${MARGIN.left},${y(value)}H${right}` }),
      svg("text", { x: MARGIN.left - 5, y: y(value) + 3.5, "text-anchor": "end" }, plain(measure.format(value))),
    ]),
    ...sizes.flatMap((size) => [
      svg("path", { class: "wb-gridline", d: `M${x(size)},${MARGIN.top}V${bottom}` }),
      svg("text", { x: Math.min(x(size), width - 22), y: bottom + 14, "text-anchor": "middle" }, plain(formatBytes(size))),
    ]),
  ];
}

function drawSeries({ points, model, shape, colour, describe }, x, y, alone) {
  const path = model.map(([size, value], index) => `${index ? "L" : "M"}${x(size)},${y(value)}`).join("");
  const drawPoint = (point) =>
    svg(
      "g",
      { class: "wb-point", transform: `translate(${x(point.size)},${y(point.median)})` },
      svg("title", {}, describe(point)),
      svg("path", { d: `M0,${y(point.low) - y(point.median)}V${y(point.high) - y(point.median)}`, stroke: colour, "stroke-width": 1.5 }),
      marker(shape, colour),
    );
  const curve = path ? [svg("path", { class: "wb-model", d: path })] : [];
  if (path && !alone) {
    // Its series' shape says whose curve it is.
    const [size, value] = model.at(-1);
    curve.push(svg("path", { class: "wb-model-end", d: SHAPES[shape % SHAPES.length], transform: `translate(${x(size)},${y(value)}) scale(0.7)` }));
  }
  return [...curve, ...points.map(drawPoint)];
}

function drawPlot({ title, series }, width, measure) {
  const points = series.flatMap((each) => each.points);
  const curves = series.flatMap((each) => each.model);
  const x = logScale([...points.map((point) => point.size), ...curves.map(([size]) => size)], MARGIN.left, width - MARGIN.right);
  const values = [...points.flatMap((point) => [point.low, point.high]), ...curves.map(([, value]) => value)];
  const y = logScale(values, HEIGHT - MARGIN.bottom, MARGIN.top);
  const marks = series.flatMap((each) => drawSeries(each, x, y, series.length === 1));
  const lack = series.every((each) => each.model.length) ? "" : curves.length ? "some have no model" : "no model";
  const head = div("wb-chart-head", named(title), span("wb-muted", lack));
  return div("wb-chart", head, svg("svg", { width, height: HEIGHT }, ...drawAxes(x, y, width, measure), ...marks));
}

/** Each plot has a `title` and `series`. The `measure` has a `title`, a `format` and a `base` for its ticks. */
export function drawPlots(plots, room, measure) {
  const shown = plots.filter((plot) => plot.series.some((each) => each.points.length));
  if (!shown.length || !room) return [];
  const rows = Math.ceil(shown.length / Math.max(Math.floor((room + GAP) / (NARROWEST + GAP)), 1));
  const columns = Math.ceil(shown.length / rows);
  const width = Math.min(Math.floor((room + GAP) / columns - GAP) - 1, WIDEST);
  const spread = icon(svg("path", { d: "M0,-7V7", stroke: "currentColor" }), marker(0, "currentColor"));
  const key = [span("wb-key", spread, "median and middle 80%"), span("wb-key", icon(svg("path", { class: "wb-model", d: "M-8,0H8" })), "model")];
  return [
    div("wb-heading", span("", measure.title), span("wb-keys wb-muted", ...key)),
    div("wb-charts", ...shown.map((plot) => drawPlot(plot, width, measure))),
  ];
}
