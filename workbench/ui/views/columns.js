// Reads the binary columns that timeline.py packs. The exported page adds the last one.

export const COLUMN_TYPES = {
  lane: Uint16Array,
  start: Float32Array,
  end: Float32Array,
  kind: Uint32Array,
  count: Uint32Array,
  busy: Float32Array,
  id: Float64Array,
  failed: Uint32Array,
  running: Uint8Array,
  array: Float64Array,
  bytes: Float64Array,
  critical: Uint32Array,
  first: Float64Array,
  last: Float64Array,
  low: Float32Array,
  high: Float32Array,
  value: Float32Array,
  row: Uint32Array,
};
export const TRANSFER_COLOUR = "#8b949e";

/** Returns an object per row. `shift` is added to the columns that are `times`. */
function readRows(packed, times, shift) {
  const columns = Object.entries(packed).map(([name, view]) => {
    // A copy, because the message does not align its buffers.
    const bytes = view.buffer.slice(view.byteOffset, view.byteOffset + view.byteLength);
    return [name, new COLUMN_TYPES[name](bytes)];
  });
  return Array.from(columns[0][1], (_, index) => {
    const row = {};
    for (const [name, column] of columns) row[name] = column[index];
    for (const name of times) row[name] += shift;
    return row;
  });
}

function readRun(run, origin) {
  const codelets = new Map(run.codelets.map((each) => [each.index, each]));
  const [tasks, transfers] = [run.tasks, run.transfers].map((packed) => readRows(packed, ["start", "end"], run.start - origin));
  for (const bar of tasks) {
    const { name, colour } = codelets.get(bar.kind);
    Object.assign(bar, { isTask: true, name, colour });
  }
  for (const bar of transfers) bar.colour = TRANSFER_COLOUR;
  const charts = run.charts.map((chart) => ({ ...chart, steps: chart.steps && readRows(chart.steps, ["first", "last"], -origin) }));
  return { ...run, bars: tasks.concat(transfers), charts };
}

const read = new WeakMap();

/** Returns the runs of a picture, each with its `bars` and `charts`, timed from `origin`. */
export function readRuns(picture, origin) {
  if (read.get(picture)?.origin !== origin) {
    read.set(picture, { origin, runs: [picture, ...picture.others].map((run) => readRun(run, origin)) });
  }
  return read.get(picture).runs;
}
