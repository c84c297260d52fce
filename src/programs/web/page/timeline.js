// The points that the server has sent, by device. They count time in steps.

/** The bits of DeviceMark. */
export const MARKS = {gateClosed: 1, fenced: 2, drained: 4, unreachable: 8, fault: 16, noBroker: 32};

// The broker can take this long to answer, with nothing amiss.
const LONGEST_SILENCE_MS = 3000;
const FEWEST_STEPS = 60;

const toPoint = ([step, marks, foreign, used, unused]) => (
  {step, marks, foreign, used, unused, isKnown: used !== undefined});

export class Timeline {
  constructor(whole) {
    this.stepMs = whole.step_ms;
    this.length = whole.length;
    this.points = new Map();
    this.add(whole);
  }

  add(message) {
    this.step = message.step;
    this.timeMs = message.time_ms;
    for (const [id, rows] of Object.entries(message.devices)) {
      const fresh = rows.map(toPoint).map((point) => ({...point, cause: message.causes[id]?.[point.step] || ""}));
      const kept = this.of(id).filter(({step}) => step > this.step - this.length && step < fresh[0].step);
      this.points.set(id, kept.concat(fresh));
    }
  }

  of(id) {
    return this.points.get(id) || [];
  }

  /** A young timeline is stretched, rather than drawn as a sliver. */
  get stepsShown() {
    const oldest = Math.min(this.step, ...[...this.points.values()].map((points) => points[0].step));
    return Math.min(Math.max(this.step - oldest + 1, FEWEST_STEPS), this.length);
  }

  /** Each point with the step at which it ends. A gap between two is a stretch too, in which no broker watched. */
  stretches(id) {
    return this.of(id).flatMap((point, index, points) => {
      const next = points[index + 1]?.step ?? point.step + 1;
      if (next === point.step + 1 || (next - point.step) * this.stepMs <= LONGEST_SILENCE_MS) return [{...point, end: next}];
      const gap = {step: point.step + 1, end: next, marks: MARKS.noBroker, isKnown: false, cause: ""};
      return [{...point, end: gap.step}, gap];
    });
  }

  timeOf(step) {
    return this.timeMs + (step - this.step) * this.stepMs;
  }
}
