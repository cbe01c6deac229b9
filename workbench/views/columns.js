// Reads the binary columns that timeline.py packs. The exported page adds the last two.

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
  row: Uint32Array,
  critical: Uint8Array,
};

/** Returns an object per bar, with its times measured from `origin`. */
export function readBars(timeline, origin) {
  return [timeline.tasks, timeline.transfers].flatMap((packed) => {
    const columns = Object.entries(packed).map(([name, view]) => {
      // A copy, because the message does not align its buffers.
      const bytes = view.buffer.slice(view.byteOffset, view.byteOffset + view.byteLength);
      return [name, new COLUMN_TYPES[name](bytes)];
    });
    return Array.from(columns[0][1], (_, row) => {
      const bar = { isTask: packed === timeline.tasks };
      for (const [name, column] of columns) bar[name] = column[row];
      bar.start += timeline.start - origin;
      bar.end += timeline.start - origin;
      return bar;
    });
  });
}
