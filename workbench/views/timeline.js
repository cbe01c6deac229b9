// The timeline: chooses between the overview and a zoom's detail, and adds a legend and a tooltip.

import { readBars } from "./columns.js";
import { button, div, span, swatch } from "./dom.js";
import { formatCount, formatSeconds } from "./format.js";
import { barAt, describeBar } from "./tooltip.js";

const TRANSFER_COLOUR = "#8b949e";
const ZOOM_DELAY_MS = 60;
const LEGEND_ENTRIES = 20;

function longest(codelets, count) {
  if (codelets.length <= count) return codelets;
  return [...codelets].sort((a, b) => b.seconds - a.seconds).slice(0, count);
}

export class TimelinePanel {
  /** `onDraw` is called whenever the range on show may have changed. */
  constructor(makePlot, model, hint, onDraw) {
    this.model = model;
    this.onDraw = onDraw;
    this.zoomed = false;
    this.sentZoom = null;
    this.origin = 0;
    this.bars = [];
    this.legend = div("wb-legend");
    this.tooltip = div("wb-tooltip");
    this.tooltip.hidden = true;
    this.canvas = div("wb-canvas");
    this.canvas.setAttribute("role", "img");
    this.hint = span("wb-hint wb-muted", hint);
    this.reset = button("wb-reset", "Show all", () => this.showAll());
    this.element = div(
      "wb-timeline",
      div("wb-legend-row", this.legend, this.hint, this.reset),
      div("wb-plot", this.canvas, this.tooltip),
    );
    this.plot = makePlot(this.canvas, () => this.onZoom());
    this.canvas.addEventListener("dblclick", () => this.showAll());
    this.canvas.addEventListener("pointermove", (event) => this.hover(event.buttons ? null : event));
    this.canvas.addEventListener("pointerleave", () => this.hover(null));
  }

  remove() {
    clearTimeout(this.zoomTimer);
    this.plot.remove();
  }

  onZoom() {
    this.zoomed = true;
    clearTimeout(this.zoomTimer);
    const askForDetail = () => this.sendZoom(this.plot.range.map((time) => time + this.origin));
    // A kernel would be flooded by every step of a zoom.
    if (this.model.isLocal) askForDetail();
    else this.zoomTimer = setTimeout(askForDetail, ZOOM_DELAY_MS);
    this.draw();
  }

  showAll() {
    clearTimeout(this.zoomTimer);
    this.zoomed = false;
    this.sendZoom(null);
    this.draw();
  }

  /** Follows a zoom that Python, or another view of this widget, has set. */
  followZoom() {
    const zoom = this.model.get("zoom");
    if (String(zoom) === String(this.sentZoom)) return;
    this.sentZoom = zoom;
    this.zoomed = zoom !== null;
    if (zoom) this.plot.setRange(zoom[0] - this.origin, zoom[1] - this.origin, null);
    this.draw();
  }

  sendZoom(zoom) {
    this.sentZoom = zoom;
    this.model.set("zoom", zoom);
    this.model.save_changes();
  }

  /** The kernel's finer bars if they cover the range. A busy kernel may not have sent them. */
  finest() {
    const detail = this.model.get("detail");
    const [start, end] = this.plot.range.map((time) => time + this.origin);
    const slack = this.plot.pixelSeconds;
    const covers = detail && detail.start <= start + slack && end - slack <= detail.end;
    return this.zoomed && covers ? detail : this.model.get("overview");
  }

  draw() {
    const overview = this.model.get("overview");
    this.element.hidden = !overview;
    if (!overview) return;
    if (!this.zoomed) {
      this.origin = overview.start;
      const length = overview.end - overview.start;
      this.plot.setRange(0, length, [0, length]);
    }
    this.shown = this.finest();
    const codelets = new Map(this.shown.codelets.map((each) => [each.index, each]));
    this.bars = readBars(this.shown, this.origin);
    for (const bar of this.bars) {
      const codelet = bar.isTask ? codelets.get(bar.kind) : null;
      [bar.name, bar.colour] = [codelet?.name, codelet?.colour ?? TRANSFER_COLOUR];
    }
    this.plot.matchTheme();
    this.plot.setLanes(this.shown.lanes);
    this.plot.setBars(this.bars);
    this.drawLegend();
    this.hover(this.pointer);
    this.onDraw();
  }

  drawLegend() {
    const entry = (mark, name, figures) =>
      span("wb-entry", mark, span("wb-clipped", name), span("wb-muted", figures));
    const { codelets, lanes } = this.shown;
    const listed = longest(codelets, LEGEND_ENTRIES);
    const entries = listed.map(({ colour, name, count, seconds }) =>
      entry(swatch(colour), name, `${formatCount(count)}× · ${formatSeconds(seconds)}`),
    );
    const unlisted = codelets.length - listed.length;
    if (unlisted) entries.push(span("wb-muted", `and ${formatCount(unlisted)} more`));
    if (this.bars.some((bar) => !bar.isTask)) entries.push(entry(swatch(TRANSFER_COLOUR), "transfer", ""));
    if (this.bars.some((bar) => bar.failed)) entries.push(entry(span("wb-swatch wb-hatched"), "failed", ""));
    this.legend.replaceChildren(...(entries.length ? entries : [span("wb-muted", "No tasks to show")]));
    this.reset.hidden = !this.zoomed;
    this.hint.hidden = this.zoomed || !this.bars.length;
    const tasks = formatCount(codelets.reduce((sum, each) => sum + each.count, 0), "task");
    this.canvas.setAttribute("aria-label", `Timeline of ${tasks} in ${formatCount(lanes.length, "lane")}`);
  }

  hover(pointer) {
    this.pointer = pointer;
    this.tooltip.hidden = true;
    if (!pointer) return;
    const box = this.canvas.getBoundingClientRect();
    const [x, y] = [pointer.clientX - box.left, pointer.clientY - box.top];
    const place = this.plot.locate(x, y);
    const bar = place && barAt(this.bars, place.lane, place.time, 3 * this.plot.pixelSeconds);
    if (!bar) return;
    this.tooltip.replaceChildren(...describeBar(bar, this.shown, this.plot.pixelSeconds));
    this.tooltip.hidden = false;
    // The output area clips what leaves it, so stay beside the pointer and above the axis.
    const { offsetWidth: width, offsetHeight: height } = this.tooltip;
    this.tooltip.style.left = `${x + 14 + width < box.width ? x + 14 : x - 14 - width}px`;
    this.tooltip.style.top = `${Math.max(Math.min(y - height / 2, box.height - height), -box.top)}px`;
  }
}

/** `start` draws it, once its element is on the page. */
export function mountTimeline(stage, onDraw) {
  const hint = stage.isPlayer ? "Drag to zoom" : "Latest activity · drag to zoom";
  const timeline = new TimelinePanel(stage.makePlot, stage.model, hint, onDraw);
  stage.onRemove(() => timeline.remove());
  timeline.start = async () => {
    stage.watch(["overview", "detail"], () => timeline.draw(), timeline.canvas);
    stage.model.on("change:zoom", () => timeline.followZoom());
    timeline.draw();
    timeline.followZoom();
    await timeline.plot.mount();
  };
  return timeline;
}
