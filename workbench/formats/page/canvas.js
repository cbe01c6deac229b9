// The lanes on a plain canvas, drawn as widgets/plot.js has Bokeh draw them.

import { div, element } from "../../views/dom.js";
import { formatInstant } from "../../views/format.js";
import { FAILURE, FONT_SIZE, Lanes, busyLabel } from "../../views/lanes.js";

const LABEL_GAP = 8;

/** About `count` round times in a range, and the step between them. */
function roundTimes([start, end], count) {
  const rough = (end - start) / count;
  const power = 10 ** Math.floor(Math.log10(rough));
  const step = power * [1, 2, 5, 10].find((factor) => factor * power >= rough / 1.5);
  const times = [];
  for (let i = Math.ceil(start / step); i * step <= end; i++) times.push(i * step);
  return [times, step];
}

export class CanvasPlot extends Lanes {
  /** `onZoom` is called when the user, and not `setRange`, changes the range. */
  constructor(host, onZoom) {
    super(host);
    this.onZoom = onZoom;
    this.range = this.bounds = [0, 1];
    this.bars = [];
    this.onlyCritical = false;
    this.canvas = element("canvas");
    this.cursor = div("wb-cursor");
    this.selection = div("wb-selection");
    this.selection.hidden = true;
    this.extent = div("wb-extent", div("wb-fill"));
    host.append(this.canvas, this.cursor, this.selection, this.extent);
  }

  async mount() {}

  remove() {}

  setRange(start, end, bounds) {
    this.range = [start, end];
    this.bounds = bounds ?? this.bounds;
  }

  /** Shows `length` seconds from `start`, or the nearest range that lies within the run. */
  moveTo(start, length) {
    const [first, last] = this.bounds;
    length = Math.min(Math.max(length, 1e-7, last * 1e-12), last - first);
    start = Math.min(Math.max(start, first), last - length);
    this.range = [start, start + length];
    this.onZoom();
  }

  xOf(time) {
    return this.border.left + (time - this.range[0]) / this.pixelSeconds;
  }

  setCursor(time) {
    this.cursor.hidden = time < this.range[0] || time > this.range[1];
    this.cursor.style.left = `${this.xOf(time)}px`;
  }

  setBars(bars) {
    this.bars = bars;
    const [width, scale] = [this.host.clientWidth, devicePixelRatio];
    Object.assign(this.canvas, { width: width * scale, height: this.height * scale });
    this.canvas.style.height = `${this.height}px`;
    const pen = this.canvas.getContext("2d");
    pen.scale(scale, scale);
    this.drawAxes(pen, width);
    pen.beginPath();
    pen.rect(this.border.left, 0, width - this.border.left - this.border.right, this.height);
    pen.clip();
    this.drawBars(pen, scale);
    this.drawExtent();
  }

  drawAxes(pen, width) {
    const { top, left, right } = this.border;
    const bottom = top + this.lanes.length * this.laneHeight;
    const label = (text, textAlign, x, y) => {
      Object.assign(pen, { textAlign, globalAlpha: 0.8 }).fillText(text, x, y);
    };
    Object.assign(pen, { font: `${FONT_SIZE}px ${this.font}`, fillStyle: this.ink, textBaseline: "middle" });
    this.lanes.forEach((lane, index) => {
      const y = top + (index + 0.5) * this.laneHeight;
      label(lane.name, "right", left - LABEL_GAP, y);
      label(busyLabel(lane), "left", width - right + LABEL_GAP, y);
    });
    const [times, step] = roundTimes(this.range, this.tickCount);
    for (const time of times) {
      label(formatInstant(time, this.range[1], step), "center", this.xOf(time), bottom + 15);
      pen.globalAlpha = 0.12;
      pen.fillRect(Math.round(this.xOf(time)), top, 1, bottom - top);
    }
  }

  drawBars(pen, scale) {
    const { tracks, bars, failures } = this.boxes(this.bars);
    const [start, pixel] = [this.range[0], this.pixelSeconds];
    const snap = (value) => Math.round(value * scale) / scale;
    const xOf = (time) => snap(this.border.left + (time - start) / pixel);
    const yOf = (lane, inset) => snap(this.border.top + lane * this.laneHeight + inset);
    const fill = (box, colour, alpha, gap = 0) => {
      const inset = box.isWide ? 0.5 : -0.5;
      const [x, y] = [xOf(box.left), yOf(box.top, inset)];
      const shape = [x, y, Math.max(xOf(box.right) - x - gap, 1), yOf(box.bottom, -inset) - y];
      pen.fillStyle = colour;
      pen.globalAlpha = alpha;
      pen.fillRect(...shape);
      return shape;
    };
    for (const box of tracks) fill(box, this.ink, 0.055);
    for (const box of bars) {
      const alpha = this.onlyCritical && !box.bar.critical ? 0.15 : 1;
      const shape = fill(box, box.fill, alpha, box.isWide ? 1 : 0);
      if (box.isWide && box.bar.name && !box.bar.failed) this.drawName(pen, box, shape);
    }
    for (const box of failures) {
      const [x, y, width, height] = fill(box, FAILURE, 1);
      pen.fillRect(x - 1, y, width + 2, height);
      pen.fillStyle = "white";
      for (let stripe = x + 3; stripe < x + width - 2; stripe += 5) pen.fillRect(stripe, y + 2, 1, height - 4);
    }
  }

  /** Writes a task's name on its bar, if there is room for it. */
  drawName(pen, box, [x, y, width, height]) {
    const left = Math.max(x, this.border.left) + 4;
    if (width < 24 || height < FONT_SIZE || left + pen.measureText(box.bar.name).width + 4 > x + width) return;
    const [red, green, blue] = [1, 3, 5].map((at) => parseInt(box.fill.slice(at, at + 2), 16));
    pen.fillStyle = 0.3 * red + 0.59 * green + 0.11 * blue > 135 ? "#1f2328" : "white";
    pen.textAlign = "left";
    pen.fillText(box.bar.name, left, y + height / 2 + 0.5);
  }

  /** A line over the lanes shows which part of the run they hold. */
  drawExtent() {
    const [start, end] = this.range.map((time) => (100 * time) / this.bounds[1]);
    this.extent.hidden = end - start > 99.99;
    Object.assign(this.extent.style, { left: `${this.border.left}px`, right: `${this.border.right}px` });
    Object.assign(this.extent.firstChild.style, { marginLeft: `min(${start}%, 100% - 3px)`, width: `max(3px, ${end - start}%)` });
  }
}
