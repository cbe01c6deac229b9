// The Bokeh figure under the timeline: lanes, bars, axes and a cursor.

import { formatInstant } from "../views/format.js";
import { BORDER, FAILURE, FONT_SIZE, Lanes, busyLabel } from "../views/lanes.js";

const QUAD_FIELDS = ["left", "right", "top", "bottom", "fill", "line"];

export class LanePlot extends Lanes {
  /** `onZoom` is called when the user, and not `setRange`, changes the range. */
  constructor(Bokeh, host, onZoom) {
    super(host);
    this.Bokeh = Bokeh;
    this.x = new Bokeh.Range1d({ start: 0, end: 1, min_interval: 1e-7 });
    this.y = new Bokeh.Range1d({ start: 1, end: 0 });
    const drag = new Bokeh.BoxZoomTool({ dimensions: "width" });
    // Without the modifier, the wheel would be lost to scrolling the notebook.
    const wheel = new Bokeh.WheelZoomTool({ dimensions: "width", modifiers: { ctrl: true } });
    this.figure = new Bokeh.Plot({
      x_range: this.x,
      y_range: this.y,
      sizing_mode: "stretch_width",
      height: 100,
      toolbar: new Bokeh.Toolbar({ tools: [drag, wheel], active_drag: drag, active_scroll: wheel }),
      toolbar_location: null,
      context_menu: null,
      background_fill_color: null,
      border_fill_color: null,
      outline_line_color: null,
      min_border_top: BORDER.top,
      min_border_bottom: BORDER.bottom,
      min_border_right: BORDER.right,
    });
    this.addAxes();
    this.tracks = this.addQuads({ line_color: null, fill_alpha: 0.055 });
    this.bars = this.addQuads({ fill_color: { field: "fill" }, line_color: { field: "line" } });
    this.failures = this.addQuads({
      fill_color: FAILURE,
      line_color: FAILURE,
      line_width: 2,
      hatch_pattern: "x",
      hatch_color: "white",
      hatch_scale: 8,
    });
    this.cursor = new Bokeh.Span({ dimension: "height", line_width: 2, level: "overlay" });
    this.figure.add_layout(this.cursor);
    this.x.change.connect(() => this.settingRange || onZoom());
  }

  addAxes() {
    const { BasicTicker, BasicTickFormatter, FixedTicker, Grid, LinearAxis } = this.Bokeh;
    const axis = (side, ticker, label) => {
      const formatter = new BasicTickFormatter();
      formatter.doFormat = (ticks) => ticks.map((tick) => label(tick, ticks));
      const made = new LinearAxis({
        ticker,
        formatter,
        axis_line_color: null,
        major_tick_line_color: null,
        minor_tick_line_color: null,
        major_tick_out: 0,
        major_label_standoff: 8,
        major_label_text_font_size: `${FONT_SIZE}px`,
      });
      this.figure.add_layout(made, side);
      return made;
    };
    this.timeTicker = new BasicTicker();
    this.laneTicker = new FixedTicker({ ticks: [] });
    const lane = (tick) => this.lanes[Math.floor(tick)];
    this.axes = [
      axis("below", this.timeTicker, (tick, all) =>
        formatInstant(tick, this.x.end, all[1] - all[0] || this.x.end - this.x.start),
      ),
      axis("left", this.laneTicker, (tick) => lane(tick)?.name ?? ""),
      axis("right", this.laneTicker, (tick) => busyLabel(lane(tick))),
    ];
    this.grid = new Grid({ dimension: 0, ticker: this.timeTicker, grid_line_alpha: 0.12 });
    this.figure.add_layout(this.grid);
  }

  addQuads(style) {
    const sides = ["left", "right", "top", "bottom"];
    const data = Object.fromEntries(QUAD_FIELDS.map((name) => [name, []]));
    const fields = Object.fromEntries(sides.map((field) => [field, { field }]));
    const glyph = new this.Bokeh.Quad({ ...fields, ...style });
    return this.figure.add_glyph(glyph, new this.Bokeh.ColumnDataSource({ data }));
  }

  async mount() {
    this.view = await this.Bokeh.Plotting.show(this.figure, this.host);
  }

  remove() {
    this.view?.remove();
    // Bokeh lists every document that it has shown, which would keep this one's data alive.
    const index = this.Bokeh.documents.indexOf(this.figure.document);
    if (index >= 0) this.Bokeh.documents.splice(index, 1);
  }

  matchTheme() {
    super.matchTheme();
    const { ink } = this;
    for (const axis of this.axes) {
      axis.setv({ major_label_text_color: ink, major_label_text_alpha: 0.8, major_label_text_font: this.font });
    }
    this.grid.grid_line_color = this.cursor.line_color = this.tracks.glyph.fill_color = ink;
  }

  get range() {
    return [this.x.start, this.x.end];
  }

  setRange(start, end, bounds) {
    this.settingRange = true;
    this.x.setv({ start, end, bounds });
    this.settingRange = false;
  }

  setCursor(time) {
    this.cursor.location = time;
  }

  setLanes(lanes) {
    super.setLanes(lanes);
    this.figure.setv({ min_border_left: this.border.left, height: this.height });
    this.timeTicker.desired_num_ticks = this.tickCount;
    this.y.start = Math.max(lanes.length, 1);
    this.laneTicker.ticks = lanes.map((_, lane) => lane + 0.5);
  }

  setBars(bars) {
    for (const [renderer, boxes] of Object.entries(this.boxes(bars))) {
      const column = (name) => [name, boxes.map((box) => box[name])];
      this[renderer].data_source.data = Object.fromEntries(QUAD_FIELDS.map(column));
    }
  }
}
