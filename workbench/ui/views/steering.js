// The dashboard's buttons, and the failures and the notices about devices under them.

import { button, div, element, span } from "./dom.js";
import { formatCount } from "./format.js";

// A click that is answered sooner than this is never shown as waiting.
const PATIENCE_MS = 300;

/** Sends clicks, one at a time. The kernel answers each by naming it in `steering.answered`. */
class Clicks {
  constructor(model, redraw) {
    this.model = model;
    this.redraw = redraw;
    this.unanswered = null;
  }

  send(control, action, more = {}) {
    if (this.waitingControl()) return;
    const { runtime, submitted, pending } = this.model.get("steering");
    const id = Math.random().toString(36).slice(2);
    const click = (this.unanswered = { id, control, isSlow: false });
    this.model.send({ click: { id, action, seen: { runtime, submitted, pending }, ...more } });
    setTimeout(() => {
      click.isSlow = true;
      this.redraw();
    }, PATIENCE_MS);
  }

  waitingControl() {
    if (this.unanswered && this.model.get("steering")?.answered.includes(this.unanswered.id)) this.unanswered = null;
    return this.unanswered?.isSlow ? this.unanswered.control : null;
  }
}

function drawFailure({ message, traceback }, isOpen) {
  const lines = message.split("\n");
  const gist = lines.length > 1 ? `${lines[0]} ${lines.at(-1)}` : message;
  const made = element("details", "wb-failure", element("summary", "", gist), element("pre", "", traceback));
  made.open = isOpen;
  return made;
}

function mountFailures(stage) {
  const list = div("wb-failures");
  let drawn = "";
  stage.watch(["steering"], () => {
    const { runtime, failures } = stage.model.get("steering") ?? {};
    // Drawing them again would undo what the user has opened, selected or dismissed.
    if (drawn === (drawn = `${runtime} ${failures?.count}`)) return;
    if (!failures?.count) return list.replaceChildren();
    const { count, latest } = failures;
    const part = count > latest.length ? span("wb-muted", ` · the latest ${latest.length}`) : "";
    const dismiss = button("", "Dismiss", () => list.replaceChildren());
    const heading = div("wb-failures-heading", span("", element("b", "", formatCount(count, "failure")), part), dismiss);
    list.replaceChildren(heading, ...latest.map((failure, index) => drawFailure(failure, index === 0)));
  });
  return list;
}

function drawNotice([heading, reason]) {
  const words = reason.split("`").map((part, index) => (index % 2 ? element("code", "", part) : part));
  return div("", element("b", "", `${heading}: `), ...words);
}

function mountNotices(stage) {
  const list = div("wb-notices");
  let drawn = "";
  stage.watch(["steering"], () => {
    const notices = stage.model.get("steering")?.notices ?? [];
    if (drawn !== (drawn = JSON.stringify(notices))) list.replaceChildren(...notices.map(drawNotice));
  });
  return list;
}

function describe(state, isWaiting) {
  if (isWaiting) return ["Waiting for the kernel, which takes this click when its cell ends"];
  const note = state.note ? `${state.note} ` : "";
  if (state.recording) return [note, "Recording"];
  if (state.recorded) return [note, `Recorded ${state.recorded}: `, element("code", "", "wb.dashboard().run")];
  return [state.note];
}

function listSchedulers(select, { scheduler, schedulers }) {
  const names = [...new Set([...schedulers, scheduler])];
  if (names.join() !== [...select.options].map((option) => option.value).join()) {
    select.replaceChildren(...names.map((name) => new Option(name, name)));
  }
  if (select.value !== scheduler) select.value = scheduler;
}

export function mountSteering(stage) {
  const { model } = stage;
  const state = () => model.get("steering");
  let isConfirming = false;
  const confirm = (wanted) => {
    isConfirming = wanted;
    draw();
    (wanted ? keep : cancel).focus();
  };

  const pause = button("wb-pause", "", () => clicks.send(pause, state().paused ? "resume" : "pause"));
  const step = button("wb-one-task", "Step", () => clicks.send(step, "step"));
  const record = button("wb-record", "", () => clicks.send(record, state().recording ? "stop" : "record"));
  const cancel = button("", "Cancel pending", () => confirm(true));
  const keep = button("", "Keep them", () => confirm(false));
  const agree = button("wb-danger", "Cancel tasks", () => [clicks.send(cancel, "cancel"), confirm(false)]);
  const scheduler = element("select", "wb-button");
  scheduler.addEventListener("change", () => clicks.send(scheduler, "switch", { scheduler: scheduler.value }));
  step.title = "Run one task of a paused runtime";
  const note = span("wb-note wb-muted");
  note.setAttribute("role", "status");
  const buttons = div("wb-buttons", pause, step, record, cancel, element("label", "wb-muted", "Scheduler", scheduler), note);
  const question = div("wb-buttons", span("", "Cancel every task that has not started? What they would write becomes unreadable."), agree, keep);

  let told = "";
  const draw = () => {
    const now = state();
    const waiting = clicks.waitingControl();
    isConfirming &&= Boolean(now?.pending);
    buttons.hidden = !now || isConfirming;
    question.hidden = !isConfirming;
    if (!now) return;
    const label = (control, text) => control.textContent === text || (control.textContent = text);
    label(pause, now.paused ? "Resume" : "Pause");
    label(record, now.recording ? "Stop" : "Record");
    pause.classList.toggle("wb-on", now.paused);
    record.classList.toggle("wb-on", now.recording);
    if (!clicks.unanswered) listSchedulers(scheduler, now);
    const uses = [[pause, now.pausable], [step, now.paused && now.pending], [record, true], [cancel, now.pending], [scheduler, true]];
    for (const [control, isOfUse] of uses) {
      control.disabled = !now.open || !isOfUse || Boolean(waiting);
      control.classList.toggle("wb-waiting", control === waiting);
    }
    const words = span("", ...describe(now, waiting));
    if (told !== (told = words.textContent)) note.replaceChildren(words);
  };
  const clicks = new Clicks(model, stage.watch(["steering"], draw));
  buttons.hidden = question.hidden = true;
  return { element: div("wb-steering", buttons, question, mountFailures(stage), mountNotices(stage)) };
}
