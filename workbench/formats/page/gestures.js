// Zooming and panning a `CanvasPlot`, with the pointer, the wheel and the keys.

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

function timeUnder(plot, event) {
  const [start, end] = plot.range;
  const x = event.clientX - plot.host.getBoundingClientRect().left - plot.border.left;
  return Math.min(Math.max(start + x * plot.pixelSeconds, start), end);
}

function followDrags(plot, seek) {
  const { host, selection } = plot;
  let drag = null;
  const selected = (event) => [drag.time, timeUnder(plot, event)].sort((a, b) => a - b);
  const finish = () => {
    drag = null;
    selection.hidden = true;
  };
  host.addEventListener("pointerdown", (event) => {
    if (event.button !== 0) return;
    const onAxis = event.clientY > host.getBoundingClientRect().bottom - plot.border.bottom;
    drag = { x: event.clientX, time: timeUnder(plot, event), pans: event.shiftKey || onAxis };
    host.setPointerCapture(event.pointerId);
  });
  host.addEventListener("pointermove", (event) => {
    if (drag?.pans) {
      panBy(plot, (drag.x - event.clientX) * plot.pixelSeconds);
      drag.x = event.clientX;
    } else if (drag) {
      const [left, right] = selected(event).map((time) => plot.xOf(time));
      Object.assign(selection.style, { left: `${left}px`, width: `${right - left}px` });
      selection.hidden = false;
    }
  });
  host.addEventListener("pointerup", (event) => {
    if (drag && !drag.pans) {
      const [start, end] = selected(event);
      if (end - start < SHORTEST_DRAG * plot.pixelSeconds) seek(drag.time);
      else plot.moveTo(start, end - start);
    }
    finish();
  });
  host.addEventListener("pointercancel", finish);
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

function followKeys(plot, togglePlay) {
  document.addEventListener("keydown", (event) => {
    const [start, end] = plot.range;
    const zoom = (factor) => () => zoomAround(plot, (start + end) / 2, factor);
    const pan = (share) => () => panBy(plot, share * (end - start));
    const actions = { " ": togglePlay, "+": zoom(0.5), "=": zoom(0.5), "-": zoom(2), ArrowLeft: pan(-KEY_STEP), ArrowRight: pan(KEY_STEP) };
    // The slider moves with the arrows, and the other controls are pressed with the space bar.
    const owners = event.key === " " ? "button, select, [type=checkbox]" : event.key.startsWith("Arrow") ? "select, [type=range]" : "select";
    if (!actions[event.key] || event.ctrlKey || event.metaKey || event.altKey || event.target.closest(owners)) return;
    event.preventDefault();
    actions[event.key]();
  });
}

export function addGestures(plot, { seek, togglePlay }) {
  followDrags(plot, seek);
  followWheel(plot);
  followKeys(plot, togglePlay);
}
