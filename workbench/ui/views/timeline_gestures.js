// Zooming and panning the `Lanes`, with the pointer, the wheel and the keys.

import { div } from "./dom.js";

const SHORTEST_DRAG = 4; // Pixels. Less is a click.
const KEY_STEP = 0.2; // Of the range on show.

function zoomAround(plot, time, factor) {
  const [start, end] = plot.range;
  plot.moveTo(time - (time - start) * factor, (end - start) * factor);
}

function panBy(plot, seconds) {
  const [start, end] = plot.range;
  plot.moveTo(start + seconds, end - start);
}

export function zoom(plot, factor) {
  const [start, end] = plot.range;
  zoomAround(plot, (start + end) / 2, factor);
}

/** `direction` is -1 for earlier and 1 for later. */
export function pan(plot, direction) {
  const [start, end] = plot.range;
  panBy(plot, direction * KEY_STEP * (end - start));
}

export function timeUnder(plot, event) {
  const [start, end] = plot.range;
  const x = event.clientX - plot.host.getBoundingClientRect().left - plot.border.left;
  return Math.min(Math.max(start + x * plot.pixelSeconds, start), end);
}

function followDrags(plot, onClick) {
  const { host } = plot;
  const band = div("wb-band");
  band.hidden = true;
  host.append(band);
  let [drag, moved] = [null, false];
  const selected = (event) => [drag.time, timeUnder(plot, event)].sort((a, b) => a - b);
  const finish = () => {
    drag = null;
    band.hidden = true;
  };
  host.addEventListener("pointerdown", (event) => {
    if (event.button !== 0) return;
    const onAxis = event.clientY > host.getBoundingClientRect().bottom - plot.border.bottom;
    drag = { x: event.clientX, time: timeUnder(plot, event), pans: event.shiftKey || onAxis };
    moved = false;
    // A notebook would take the focus for the cell, and with Shift would select cells.
    event.preventDefault();
    host.focus({ preventScroll: true, focusVisible: false });
    host.setPointerCapture(event.pointerId);
  });
  host.addEventListener("pointermove", (event) => {
    moved ||= drag !== null && Math.abs(event.clientX - drag.x) >= SHORTEST_DRAG;
    if (!drag || !moved) return;
    if (drag.pans) {
      panBy(plot, (drag.x - event.clientX) * plot.pixelSeconds);
      drag.x = event.clientX;
    } else {
      const [left, right] = selected(event).map((time) => plot.xOf(time));
      Object.assign(band.style, { left: `${left}px`, width: `${right - left}px` });
      band.hidden = false;
    }
  });
  host.addEventListener("pointerup", (event) => {
    if (drag && moved && !drag.pans) {
      const [start, end] = selected(event);
      if (end - start >= SHORTEST_DRAG * plot.pixelSeconds) plot.moveTo(start, end - start);
    }
    finish();
  });
  host.addEventListener("pointercancel", finish);
  host.addEventListener("click", (event) => {
    if (!moved && event.detail < 2) onClick(event);
  });
}

function followWheel(plot) {
  const onWheel = (event) => {
    const sideways = event.shiftKey || Math.abs(event.deltaX) > Math.abs(event.deltaY);
    if (event.ctrlKey || event.metaKey) {
      zoomAround(plot, timeUnder(plot, event), Math.exp(Math.min(Math.max(event.deltaY / 100, -0.4), 0.4)));
    } else if (sideways) {
      panBy(plot, (event.deltaX || event.deltaY) * plot.pixelSeconds);
    } else {
      return; // The page scrolls.
    }
    event.preventDefault();
  };
  plot.host.addEventListener("wheel", onWheel, { passive: false });
}

/** Follows the keys that are pressed within `target`. `more` has the actions of other keys. */
export function followKeys(plot, target, more) {
  const actions = {
    "+": () => zoom(plot, 0.5),
    "=": () => zoom(plot, 0.5),
    "-": () => zoom(plot, 2),
    ArrowLeft: () => pan(plot, -1),
    ArrowRight: () => pan(plot, 1),
    ...more,
  };
  target.addEventListener("keydown", (event) => {
    // The slider moves with the arrows, and the other controls are pressed with the space bar.
    const owners = event.key === " " ? "button, select, [type=checkbox]" : event.key.startsWith("Arrow") ? "select, [type=range]" : "select";
    if (!actions[event.key] || event.ctrlKey || event.metaKey || event.altKey || event.target.closest(owners)) return;
    event.preventDefault();
    event.stopPropagation();
    actions[event.key]();
  });
}

export function followPointer(plot, onClick) {
  followDrags(plot, onClick);
  followWheel(plot);
}
