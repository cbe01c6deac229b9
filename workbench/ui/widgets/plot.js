// The Bokeh figure under the timeline: bars, charts, the time axis and a cursor.

import { formatInstant } from "../views/format.js";
import { BORDER, FAILURE, FONT_SIZE, Lanes } from "../views/lanes.js";
import { removeFigure } from "./bokeh.js";

const SIDES = { left: "left", right: "right", top: "top", bottom: "bottom" };
const PATH = { xs: "xs", ys: "ys" };

export class LanePlot extends Lanes {
  constructor(Bokeh, host, onZoom) {
    super(host, onZoom);
    this.Bokeh = Bokeh;
    this.x = new Bokeh.Range1d({ start: 0, end: 1 });
    this.y = new Bokeh.Range1d({ start: 1, end: 0 });
    this.figure = new Bokeh.Plot({
      x_range: this.x,
      y_range: this.y,
      sizing_mode: "stretch_width",
      height: this.height,
      toolbar_location: null,
      context_menu: null,
      background_fill_color: null,
      border_fill_color: null,
      outline_line_color: null,
      min_border_top: BORDER.top,
      min_border_bottom: BORDER.bottom,
      min_border_right: BORDER.right,
    });
    this.addAxis();
    const hatching = { hatch_pattern: "x", hatch_color: "white", hatch_scale: 8 };
    const lettering = { text_font_size: `${FONT_SIZE}px`, text_baseline: "middle" };
    this.layers = {
      boxes: this.addLayer(Bokeh.Quad, { ...SIDES, fill_color: "fill", fill_alpha: "alpha" }, { line_color: null }),
      failures: this.addLayer(Bokeh.Quad, SIDES, { fill_color: FAILURE, line_color: FAILURE, line_width: 2, ...hatching }),
      names: this.addLayer(Bokeh.Text, { x: "x", y: "y", text: "text", text_color: "colour" }, lettering),
      areas: this.addLayer(Bokeh.Patches, PATH, { fill_alpha: 0.08, line_color: null }),
      lines: this.addLayer(Bokeh.MultiLine, PATH, { line_alpha: 0.6, line_join: "round" }),
    };
    this.cursor = new Bokeh.Span({ dimension: "height", line_width: 2, level: "overlay" });
    this.figure.add_layout(this.cursor);
  }

  addAxis() {
    const { BasicTicker, BasicTickFormatter, Grid, LinearAxis } = this.Bokeh;
    const formatter = new BasicTickFormatter();
    formatter.doFormat = (ticks) => ticks.map((tick) => formatInstant(tick, this.x.end, ticks[1] - ticks[0] || this.x.end - this.x.start));
    this.ticker = new BasicTicker();
    this.axis = new LinearAxis({
      ticker: this.ticker,
      formatter,
      axis_line_color: null,
      major_tick_line_color: null,
      minor_tick_line_color: null,
      major_tick_out: 0,
      major_label_standoff: 8,
      major_label_text_alpha: 0.8,
      major_label_text_font_size: `${FONT_SIZE}px`,
    });
    this.grid = new Grid({ dimension: 0, ticker: this.ticker, grid_line_alpha: 0.12 });
    this.figure.add_layout(this.axis, "below");
    this.figure.add_layout(this.grid);
  }

  /** `fields` names the field of a shape that each property of the glyph comes from. */
  addLayer(Glyph, fields, style) {
    const properties = Object.entries(fields).map(([property, field]) => [property, { field }]);
    const glyph = new Glyph({ ...Object.fromEntries(properties), ...style });
    const columns = (shapes) => Object.fromEntries(Object.values(fields).map((name) => [name, shapes.map((shape) => shape[name])]));
    const source = new this.Bokeh.ColumnDataSource({ data: columns([]) });
    this.figure.add_glyph(glyph, source);
    return { glyph, show: (shapes) => (source.data = columns(shapes)) };
  }

  async mount() {
    this.view = await this.Bokeh.Plotting.show(this.figure, this.host);
  }

  remove() {
    removeFigure(this.Bokeh, this.view);
  }

  matchTheme() {
    super.matchTheme();
    const { names, areas, lines } = this.layers;
    this.axis.setv({ major_label_text_color: this.ink, major_label_text_font: this.font });
    names.glyph.text_font = { value: this.font };
    this.grid.grid_line_color = this.cursor.line_color = areas.glyph.fill_color = lines.glyph.line_color = this.ink;
  }

  setCursor(time) {
    this.cursor.location = time;
  }

  draw(shapes) {
    this.figure.setv({ min_border_left: this.border.left, height: this.height });
    this.x.setv({ start: this.range[0], end: this.range[1] });
    this.y.setv({ start: this.height - BORDER.bottom, end: BORDER.top });
    this.ticker.desired_num_ticks = this.tickCount;
    for (const [name, layer] of Object.entries(this.layers)) layer.show(shapes[name]);
  }
}
