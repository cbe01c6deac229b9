// The events on either side of an instant. It is what views/events.py sends a widget.

const DESCRIBED = 2;

function describe(run, table, row, column) {
  const verb = column === "end" ? "ends" : "starts";
  const lane = run.lanes[table.lane[row]];
  if (table === run.transfers) return `transfer of ${run.arrays[table.array[row]]} ${verb}, ${lane}`;
  const fails = column === "end" && run.outcomes[table.outcome[row]] === "failed";
  return `${run.codelets[table.kind[row]][0]} (task ${table.id[row]}) ${fails ? "fails" : verb}${lane ? ` on ${lane}` : ""}`;
}

export function eventsAround(run, time) {
  let [before, after] = [-Infinity, Infinity];
  const here = [];
  for (const column of ["end", "start"]) {
    for (const table of [run.tasks, run.transfers]) {
      const times = table[column];
      for (let row = 0; row < times.length; row++) {
        const at = times[row];
        if (at < time) before = Math.max(before, at);
        else if (at > time) after = Math.min(after, at);
        else if (at === time && here.length <= DESCRIBED) here.push(here.length < DESCRIBED ? describe(run, table, row, column) : "and more");
      }
    }
  }
  const covers = [before, after].map((at) => (Number.isFinite(at) ? at : null));
  return { time, times: [before, ...(here.length ? [time] : []), after].filter(Number.isFinite), covers, here };
}
