// The player's controls. The browser keeps the clock, so the cursor never waits for the kernel.

import { button, div, element } from "./dom.js";

const SWEEP_SECONDS = 10; // How long the range on show takes to play, however long it is.
const SPEEDS = [0.1, 0.25, 0.5, 1, 2, 4, 10];
const REAL_TIME = "real";
const SLIDER_STEPS = 1000;
const SEND_EVERY_MS = 80;

export class PlayerControls {
  constructor(model, plot) {
    this.model = model;
    this.plot = plot;
    this.time = model.get("time");
    this.playing = false;
    this.toggle = button("wb-play", "Play", () => (this.playing ? this.pause() : this.play()));
    this.slider = element("input", "wb-slider");
    Object.assign(this.slider, { type: "range", min: 0, max: SLIDER_STEPS });
    this.slider.setAttribute("aria-label", "Time");
    this.slider.addEventListener("input", () => {
      const [start, end] = plot.range;
      this.time = start + (end - start) * (this.slider.valueAsNumber / SLIDER_STEPS);
      this.draw();
      this.send();
    });
    const speeds = SPEEDS.map((speed) => new Option(`${speed}×`, speed, speed === 1, speed === 1));
    this.speed = element("select", "wb-button wb-speed", ...speeds, new Option(REAL_TIME));
    this.speed.setAttribute("aria-label", "Speed");
    this.speed.title = `At 1× the range on show takes ${SWEEP_SECONDS} seconds. "real" is the run's own pace.`;
    this.element = div("wb-controls", this.toggle, this.slider, this.speed);
  }

  /** The seconds of the run that pass in one of ours. */
  get pace() {
    const [start, end] = this.plot.range;
    return this.speed.value === REAL_TIME ? 1 : (this.speed.value * (end - start)) / SWEEP_SECONDS;
  }

  remove() {
    cancelAnimationFrame(this.frame);
  }

  /** Follows a time that Python, or another view of this player, has set. */
  follow() {
    if (!this.playing || this.model.isLocal) this.time = this.model.get("time");
    this.draw();
  }

  play() {
    const [start, end] = this.plot.range;
    if (this.time < start || this.time >= end) this.time = start;
    this.playing = true;
    let [last, sent] = [performance.now(), 0];
    const step = () => {
      const [now, [, end]] = [performance.now(), this.plot.range];
      this.time = Math.min(this.time + (this.pace * (now - last)) / 1000, end);
      last = now;
      if (this.time === end) return this.pause();
      if (now - sent >= SEND_EVERY_MS) {
        sent = now;
        this.send();
      }
      this.draw();
      this.frame = requestAnimationFrame(step);
    };
    step();
  }

  pause() {
    cancelAnimationFrame(this.frame);
    this.playing = false;
    this.send();
    this.draw();
  }

  send() {
    this.model.set("time", this.time);
    this.model.save_changes();
  }

  draw() {
    const [start, end] = this.plot.range;
    const label = this.playing ? "Pause" : "Play";
    if (this.toggle.textContent !== label) this.toggle.textContent = label;
    this.toggle.classList.toggle("wb-playing", this.playing);
    this.slider.value = (SLIDER_STEPS * (this.time - start)) / (end - start);
    this.plot.setCursor(this.time);
    // The slider lies under the lanes, so that its thumb is under the cursor.
    this.element.style.setProperty("--left", `${this.plot.border.left}px`);
    this.element.style.setProperty("--right", `${this.plot.border.right}px`);
  }
}
