// The lanes on a plain canvas, drawn as widgets/plot.js has Bokeh draw them.

import { div, element } from "../views/dom.js";
import { formatInstant } from "../views/format.js";
import { FAILURE, FONT_SIZE, Lanes } from "../views/lanes.js";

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
  constructor(host, onZoom) {
    super(host, onZoom);
    this.canvas = element("canvas");
    this.cursor = div("wb-cursor");
    host.append(this.canvas, this.cursor);
  }

  async mount() {}

  remove() {}

  setCursor(time) {
    this.cursor.hidden = time < this.range[0] || time > this.range[1];
    this.cursor.style.left = `${this.xOf(time)}px`;
  }

  draw(shapes) {
    const { width, height, border } = this;
    Object.assign(this.canvas, { width: width * devicePixelRatio, height: height * devicePixelRatio });
    this.canvas.style.height = `${height}px`;
    const pen = this.canvas.getContext("2d");
    pen.scale(devicePixelRatio, devicePixelRatio);
    Object.assign(pen, { font: `${FONT_SIZE}px ${this.font}`, textBaseline: "middle", lineJoin: "round" });
    this.drawAxis(pen);
    pen.beginPath();
    pen.rect(border.left, 0, width - border.left - border.right, height);
    pen.clip();
    this.drawCharts(pen, shapes);
    this.drawBars(pen, shapes);
  }

  drawAxis(pen) {
    const [top, bottom] = [this.border.top, this.height - this.border.bottom];
    const [times, step] = roundTimes(this.range, this.tickCount);
    Object.assign(pen, { fillStyle: this.ink, textAlign: "center" });
    for (const time of times) {
      pen.globalAlpha = 0.8;
      pen.fillText(formatInstant(time, this.range[1], step), this.xOf(time), bottom + 15);
      pen.globalAlpha = 0.12;
      pen.fillRect(Math.round(this.xOf(time)), top, 1, bottom - top);
    }
  }

  drawCharts(pen, { areas, lines }) {
    const pathOf = ({ xs, ys }) => {
      const path = new Path2D();
      xs.forEach((time, index) => path.lineTo(this.xOf(time), ys[index]));
      return path;
    };
    Object.assign(pen, { fillStyle: this.ink, strokeStyle: this.ink, globalAlpha: 0.08 });
    for (const area of areas) pen.fill(pathOf(area));
    pen.globalAlpha = 0.6;
    for (const line of lines) pen.stroke(pathOf(line));
  }

  drawBars(pen, { boxes, failures, names }) {
    const rectOf = ({ left, right, top, bottom }) => [this.xOf(left), top, (right - left) / this.pixelSeconds, bottom - top];
    for (const box of boxes) {
      pen.fillStyle = box.fill;
      pen.globalAlpha = box.alpha;
      pen.fillRect(...rectOf(box));
    }
    Object.assign(pen, { globalAlpha: 1, textAlign: "left" });
    for (const { x, y, text, colour } of names) {
      pen.fillStyle = colour;
      pen.fillText(text, this.xOf(x), y);
    }
    for (const [x, y, width, height] of failures.map(rectOf)) {
      pen.fillStyle = FAILURE;
      pen.fillRect(x - 1, y, width + 2, height);
      pen.fillStyle = "white";
      for (let stripe = x + 3; stripe < x + width - 2; stripe += 5) pen.fillRect(stripe, y + 2, 1, height - 4);
    }
  }
}
