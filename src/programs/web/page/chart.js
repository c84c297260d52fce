// One device's timeline. Use is at the bottom of the stack, since that is what the thresholds are about.

import {setText} from "./dom.js";
import {bytes, clock, dateAndClock, duration, percent} from "./format.js";
import {MARKS} from "./timeline.js";

// The SVG's viewBox.
const WIDTH = 1000;
const HEIGHT = 100;
// A period is shaded behind the memory, which may hide it; so it has a flag above too.
const FLAG_TOP = -7;
const FLAG_BOTTOM = -3;

export const PERIODS = {
  gate: MARKS.gateClosed,
  drained: MARKS.drained,
  fault: MARKS.fenced | MARKS.unreachable | MARKS.fault,
  unwatched: MARKS.noBroker,
};
// A timeline that reaches further back than this gives dates.
const DATED_FROM_MS = 2 * 3600 * 1000;
const STEPS_BY_KEY = {ArrowLeft: -1, ArrowDown: -1, ArrowRight: 1, ArrowUp: 1, PageDown: -10, PageUp: 10, Home: -Infinity,
  End: Infinity};
const MARK_WORDS = [[MARKS.gateClosed, "gate closed"], [MARKS.fenced, "fenced"], [MARKS.drained, "drained"],
  [MARKS.unreachable, "unreachable"], [MARKS.fault, "fault"], [MARKS.noBroker, "no broker was watching"]];
// Each is drawn from the floor, over the one before.
const LAYERS = {
  unused: (point) => point.foreign + point.used + point.unused,
  used: (point) => point.foreign + point.used,
  foreign: (point) => point.foreign,
};

/** The stretches that pass the test, in lists with no gap inside. */
function runsOf(stretches, test) {
  const runs = [];
  let end = null;
  for (const stretch of stretches.filter(test)) {
    if (stretch.step !== end) runs.push([]);
    runs[runs.length - 1].push(stretch);
    end = stretch.end;
  }
  return runs;
}

const hasDates = (timeline) => timeline.length * timeline.stepMs > DATED_FROM_MS;

function timeText(timeline, step) {
  const time = timeline.timeOf(step);
  return hasDates(timeline) ? dateAndClock(time).slice(0, -3) : clock(time);
}

function readingOf(stretch, timeline) {
  const words = MARK_WORDS.filter(([mark]) => stretch.marks & mark).map(([, word]) => word);
  if (stretch.cause) words.push(stretch.cause);
  if (stretch.isKnown) {
    words.push(`${bytes(stretch.used)} used`, `${bytes(stretch.unused)} unused`, `${bytes(stretch.foreign)} foreign`);
  }
  return `${timeText(timeline, stretch.step)}  ${words.join(", ")}`;
}

export class Chart {
  constructor(root) {
    this.root = root;
    this.pointedAt = null;
    const plot = root.querySelector(".plot");
    const point = (event) => {
      const box = plot.getBoundingClientRect();
      this.pointedAt = Math.min(Math.max((event.clientX - box.left) / box.width, 0), 0.9999);
      this.drawPointer();
    };
    plot.addEventListener("pointermove", point);
    plot.addEventListener("pointerdown", point);
    plot.addEventListener("pointerleave", (event) => {
      // A finger leaves as soon as it is lifted, before there was time to read.
      if (event.pointerType !== "touch") this.pointedAt = null;
      this.drawPointer();
    });
    plot.addEventListener("keydown", (event) => this.onKey(event));
    plot.addEventListener("focus", () => {
      if (this.pointedAt === null && this.timeline) this.pointAt(Infinity);
    });
    plot.addEventListener("blur", () => {
      this.pointedAt = null;
      this.drawPointer();
    });
  }

  /** `index` counts the steps that are shown. */
  pointAt(index) {
    this.pointedAt = (Math.min(Math.max(index, 0), this.steps - 1) + 0.5) / this.steps;
    this.drawPointer();
  }

  onKey(event) {
    if (!(event.key in STEPS_BY_KEY) || event.altKey || event.ctrlKey || event.metaKey) return;
    event.preventDefault();
    this.pointAt(Math.floor((this.pointedAt ?? 0.9999) * this.steps) + STEPS_BY_KEY[event.key]);
  }

  setPath(selector, path) {
    this.root.querySelector(`path${selector}`).setAttribute("d", path);
  }

  draw(device, status, timeline) {
    this.timeline = timeline;
    this.stretches = timeline.stretches(device.id);
    this.steps = timeline.stepsShown;
    this.first = timeline.step + 1 - this.steps;
    const known = this.stretches.filter((stretch) => stretch.isKnown);
    const top = Math.max(device.total_bytes || 0, ...known.map(LAYERS.unused));
    const x = (step) => (((step - this.first) / this.steps) * WIDTH).toFixed(1);
    const y = (amount) => (HEIGHT * (1 - amount / (top || 1))).toFixed(1);

    const knownRuns = runsOf(known, () => true);
    for (const [name, height] of Object.entries(LAYERS)) {
      const outline = (run) => run.map((stretch) => `V${y(height(stretch))}H${x(stretch.end)}`).join("");
      this.setPath(`.${name}`, knownRuns.map((run) => `M${x(run[0].step)} ${HEIGHT}${outline(run)}V${HEIGHT}z`).join(""));
    }
    for (const [name, marks] of Object.entries(PERIODS)) {
      const runs = runsOf(this.stretches, (stretch) => stretch.marks & marks);
      const bands = (bottom) => runs.map((run) => (
        `M${x(run[0].step)} ${FLAG_TOP}H${x(run[run.length - 1].end)}V${bottom}H${x(run[0].step)}z`)).join("");
      this.setPath(`.period.${name}`, bands(HEIGHT));
      this.setPath(`.flag.${name}`, bands(FLAG_BOTTOM));
    }
    for (const [name, fraction] of [["warning", status.pressure_warning], ["critical", status.pressure_critical]]) {
      const level = y(fraction * device.total_bytes);
      this.setPath(`.threshold.${name}`, device.total_bytes ? `M0 ${level}H${WIDTH}` : "");
      const label = this.root.querySelector(`.limit.${name}`);
      setText(label, device.total_bytes ? percent(fraction) : "");
      label.title = `Pressure is ${name} from here`;
      label.style.top = `${level}%`;
    }
    setText(this.root.querySelector(".tick.top"), top ? bytes(top) : "");
    setText(this.root.querySelector(".tick.middle"), top ? bytes(top / 2) : "");
    const [from, to] = hasDates(timeline) ? [timeText(timeline, this.first), dateAndClock(timeline.timeMs).slice(0, 10)]
      : [`${duration(this.steps * timeline.stepMs)} ago`, ""];
    setText(this.root.querySelector(".from"), from);
    setText(this.root.querySelector(".to"), to ? `${to}, now` : "now");
    this.drawPointer();
  }

  drawPointer() {
    const isPointing = this.pointedAt !== null && Boolean(this.timeline);
    const step = this.first + this.pointedAt * this.steps;
    const stretch = isPointing && this.stretches.find((each) => each.step <= step && step < each.end);
    this.setPath(".pointer", isPointing ? `M${this.pointedAt * WIDTH} 0V${HEIGHT}` : "");
    this.root.classList.toggle("pointing", isPointing);
    const reading = stretch ? readingOf(stretch, this.timeline) : "no reading";
    setText(this.root.querySelector(".reading"), reading);
    const plot = this.root.querySelector(".plot");
    plot.setAttribute("aria-valuemax", this.steps - 1);
    plot.setAttribute("aria-valuenow", isPointing ? Math.floor(this.pointedAt * this.steps) : this.steps - 1);
    plot.setAttribute("aria-valuetext", isPointing ? reading : "now");
  }
}
