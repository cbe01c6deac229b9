// Where the lanes and bars of a timeline lie. A subclass draws them, and has a `range` of time.

import { formatShare } from "./format.js";

export const FONT_SIZE = 11;
export const BORDER = { top: 4, bottom: 26, right: 70 };
export const FAILURE = "#e3001b";
const BAR_HEIGHT = 0.76; // Of a lane.

export class Lanes {
  constructor(host) {
    this.host = host;
    this.lanes = [];
    this.border = { ...BORDER, left: 0 };
  }

  /** A canvas cannot use CSS variables, so copy the page's colours. */
  matchTheme() {
    const style = getComputedStyle(this.host);
    this.ink = style.color || "black";
    this.paper = style.backgroundColor || "white";
    this.font = style.fontFamily || "sans-serif";
  }

  get pixelSeconds() {
    const [start, end] = this.range;
    const width = this.host.clientWidth - this.border.left - this.border.right;
    return (end - start) / Math.max(width, 100);
  }

  get height() {
    return this.lanes.length * this.laneHeight + BORDER.top + BORDER.bottom;
  }

  get tickCount() {
    return this.host.clientWidth > 900 ? 7 : 4;
  }

  /** The lane and the time at a point of the host element, or null outside the lanes. */
  locate(x, y) {
    const [start, end] = this.range;
    const time = start + (x - this.border.left) * this.pixelSeconds;
    const lane = Math.floor((y - this.border.top) / this.laneHeight);
    return time < start || time > end ? null : { lane, time };
  }

  setLanes(lanes) {
    this.lanes = lanes;
    const ruler = new OffscreenCanvas(1, 1).getContext("2d");
    ruler.font = `${FONT_SIZE}px ${this.font}`;
    const widest = Math.max(...lanes.map((lane) => ruler.measureText(lane.name).width));
    this.border.left = Math.ceil(Math.max(widest, 64)) + 14;
    this.laneHeight = lanes.length > 24 ? 14 : lanes.length > 10 ? 18 : 28;
  }

  /** The boxes of the lanes' backgrounds, the bars and the failures, in seconds and in lanes. */
  boxes(bars) {
    const [start, end] = this.range;
    const pixel = this.pixelSeconds;
    const box = (bar) => {
      // An outline parts wide neighbours, and keeps the thinnest bar visible.
      const isWide = bar.count === 1 && bar.end - bar.start > 4 * pixel;
      const inset = isWide ? 0 : 1 / this.laneHeight;
      return {
        bar,
        isWide,
        // A canvas loses precision on shapes that reach far outside it.
        left: Math.max(bar.start, start - 4 * pixel),
        right: Math.min(bar.end, end + 4 * pixel),
        top: bar.lane + 0.5 + BAR_HEIGHT * (0.5 - fullness(bar)) + inset,
        bottom: bar.lane + 0.5 + BAR_HEIGHT * 0.5 - inset,
        fill: bar.colour,
        line: isWide ? this.paper : bar.colour,
      };
    };
    const visible = bars.filter((bar) => bar.end >= start && bar.start <= end).map(box);
    return {
      tracks: this.lanes.map((_, lane) => box({ lane, start, end, count: 1, colour: this.paper })),
      bars: visible,
      failures: visible.filter(({ bar }) => bar.failed),
    };
  }
}

export function busyLabel(lane) {
  return lane?.busy == null ? "" : `${formatShare(lane.busy)} busy`;
}

/** A merged bar is as tall as it is busy, so that gaps too narrow to draw still show. */
function fullness(bar) {
  if (bar.count === 1 || bar.failed) return 1;
  return Math.min(Math.max(bar.busy / (bar.end - bar.start) || 0, 0.2), 1);
}
