// Where the cells of a grid lie, and what part of which array each stands for.

const MOST_IN_A_ROW = 32;
const THINNEST = 0.3; // Of the mean width, so that a halo of one row can still be seen.

/** The edges of the cells along one axis, from 0 to 1. */
function stops(edges) {
  const least = (THINNEST * edges.at(-1)) / (edges.length - 1);
  const sums = [0];
  for (let i = 1; i < edges.length; i++) sums.push(sums[i - 1] + Math.max(edges[i] - edges[i - 1], least));
  return sums.map((sum) => sum / sums.at(-1));
}

function whole(shape) {
  return shape.map((length) => [0, length]);
}

/** The cell at these places along the grid's axes. */
function part({ name, array, shape, axes, edges, merged }, ...places) {
  const box = whole(shape);
  axes.forEach((axis, i) => (box[axis] = edges[i].slice(places[i], places[i] + 2)));
  const region = axes.length ? `[${box.map((span) => span.join(":")).join(", ")}]` : "";
  return { name: name + region, array, box, merged };
}

function inRows(cells, columns) {
  const rows = Math.ceil(cells.length / columns);
  cells.forEach((cell, i) => {
    const [row, column] = [Math.floor(i / columns), i % columns];
    Object.assign(cell, { x: [column / columns, (column + 1) / columns], y: [row / rows, (row + 1) / rows] });
  });
  return { cells, rows, columns, isStrip: rows * 4 < columns || rows === 1 };
}

function plane(grid) {
  const [ys, xs] = grid.edges.map(stops);
  const [rows, columns] = [ys.length - 1, xs.length - 1];
  const cells = Array.from({ length: rows * columns }, (_, i) => {
    const [row, column] = [Math.floor(i / columns), i % columns];
    return { ...part(grid, row, column), x: xs.slice(column, column + 2), y: ys.slice(row, row + 2) };
  });
  return { cells, rows, columns, isStrip: false };
}

function strip(grid) {
  const count = grid.axes.length ? grid.edges[0].length - 1 : 1;
  const cells = Array.from({ length: count }, (_, i) => part(grid, i));
  const made = inRows(cells, Math.ceil(count / Math.ceil(count / MOST_IN_A_ROW)));
  if (made.rows === 1 && count > 1) {
    const xs = stops(grid.edges[0]);
    cells.forEach((cell, i) => (cell.x = xs.slice(i, i + 2)));
  }
  return { ...made, isStrip: true };
}

/** Returns the `cells`, each with its span in `x` and `y` from 0 to 1, and their `rows` and `columns`. */
export function layOut(grid) {
  if (!grid.members) return grid.axes.length === 2 ? plane(grid) : strip(grid);
  const cells = grid.members.map((member) => ({ ...member, box: whole(member.shape) }));
  return inRows(cells, cells.length <= MOST_IN_A_ROW ? cells.length : Math.min(Math.ceil(1.4 * Math.sqrt(cells.length)), MOST_IN_A_ROW));
}

/** Whether a cell has part of `place`, which is an array and perhaps a box. */
export function touches(cell, { array, box }) {
  return cell.array === array && (!Array.isArray(box) || cell.box.every(([a, b], axis) => a < box[axis]?.[1] && box[axis]?.[0] < b));
}
