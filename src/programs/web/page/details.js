// What an opened row shows of the visitor's own jobs: their errors, their parameters, and the end of a log.

import {element, fromTemplate, reconcile, setText} from "./dom.js";
import {asSentence, counted} from "./format.js";

// Jobs that have not ended are asked about this often, since their logs grow.
const REFRESH_MS = 3000;
const TONES = {failed: "alarm", lost: "alarm", cancelled: "caution", held: "caution"};

export class Details {
  /** `range` is like 7-36. */
  constructor(range) {
    this.range = range;
    this.root = fromTemplate("details");
    this.part = (selector) => this.root.querySelector(selector);
    this.logOf = null;
    this.counts = null;
    this.askedAt = 0;
    this.questions = 0;
    this.isAsking = false;
  }

  /** Asks again if the row's jobs may have changed. */
  follow({counts, total, ended, ended_ms: endedMs}) {
    const mayGrow = ended < Math.max(total, 1) && !endedMs && Date.now() - this.askedAt >= REFRESH_MS;
    if (this.isAsking || (`${counts} ${endedMs}` === this.counts && !mayGrow)) return;
    this.counts = `${counts} ${endedMs}`;
    this.ask();
  }

  async ask() {
    this.questions += 1;
    const question = this.questions;
    this.isAsking = true;
    let answer;
    try {
      const response = await fetch(`v1/jobs?jobs=${this.range}${this.logOf ? `&log=${this.logOf}` : ""}`);
      answer = response.ok ? await response.json() : {message: (await response.text()).trim().replace(/\.$/, "")};
    } catch {
      answer = {message: "there is no connection to berth web"};
    }
    if (question !== this.questions) return;
    this.isAsking = false;
    this.askedAt = Date.now();
    if (answer.message) setText(this.part(".remark"), asSentence(answer.message));
    else this.draw(answer);
  }

  createJob() {
    const item = fromTemplate("job");
    item.querySelector("button").addEventListener("click", () => {
      this.logOf = item.dataset.key;
      this.ask();
    });
    return item;
  }

  draw({errors, jobs, unlisted, log}) {
    reconcile(this.part(".errors"), errors, (line) => line, () => element("li", ""), setText);
    reconcile(this.part(".jobs"), jobs, (job) => String(job.id), () => this.createJob(), (item, job) => {
      const [ids, params, state, size, reason, button] = item.children;
      setText(ids, job.ids);
      setText(params, job.params);
      setText(state, job.state);
      state.dataset.tone = TONES[job.state] || "plain";
      setText(size, job.size === "none" ? "no GPU" : job.size + (job.peak === "-" ? "" : `, peak ${job.peak}`));
      setText(reason, job.reason);
      button.hidden = !job.has_run;
      button.setAttribute("aria-label", `The log of job ${job.id}`);
      button.setAttribute("aria-pressed", job.id === log?.job);
    });
    setText(this.part(".remark"),
      unlisted > 0 ? `berth jobs ${this.range} lists ${counted(unlisted, "other job")} too.` : "");
    this.part("figure").hidden = !log;
    if (!log) return;
    const text = this.part("pre");
    const isAtItsEnd = text.scrollTop + text.clientHeight >= text.scrollHeight - 2 || this.shownLog !== log.job;
    this.shownLog = log.job;
    setText(this.part("figcaption"), `The end of the log of job ${log.job}`);
    setText(text, log.note || log.lines.join("\n"));
    if (isAtItsEnd) text.scrollTop = text.scrollHeight;
  }
}
