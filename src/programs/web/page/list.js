// One table of the page, with its heading and its "Show more".

import {Details} from "./details.js";
import {element, fromTemplate, paintAs, reconcile, setText} from "./dom.js";
import {bytes, counted, number} from "./format.js";

const ROWS_AT_FIRST = 10;

function drawGauge(cell, used, size, devices) {
  const meter = cell.firstElementChild || cell.appendChild(fromTemplate("gauge"));
  const scale = Math.max(used, size, 1);
  meter.classList.toggle("over", used > size);
  meter.querySelector(".fill").style.width = `${(100 * used) / scale}%`;
  meter.querySelector(".mark").style.left = `${(100 * size) / scale}%`;
  setText(meter.lastElementChild, `${bytes(used)} of ${bytes(size)}${devices > 1 ? " each" : ""}`);
}

function drawSweep(cell, {total, ended, counts, why, failed}) {
  const [bar, figures, words] = (cell.querySelector(".sweep") || replaceWith(cell, fromTemplate("sweep"))).children;
  Object.assign(bar, {max: total, value: ended, hidden: ended === total});
  bar.setAttribute("aria-label", `${number(ended)} of ${counted(total, "job")} have ended`);
  setText(figures, counts);
  figures.dataset.tone = failed > 0 ? "alarm" : "plain";
  setText(words, why);
}

function replaceWith(cell, child) {
  cell.replaceChildren(child);
  return child;
}

const needAttention = (count) => `${number(count)} ${count === 1 ? "needs" : "need"} attention`;

/**
 * A row is {key, cells}, and perhaps `tone`, `lease`, `attention` and `work`. A cell is text, {text, tone}, a sweep's
 * row of the queue, or [used, size, devices] for a gauge. `attention` is 1 or more for a row that needs it, and `work`
 * is the submitted work to whose details the row opens.
 */
export class List {
  /** In a list that `isOrdered`, the order says something, so a row that needs attention stays in its place. */
  constructor(id, {isOrdered = false} = {}) {
    this.section = document.getElementById(id);
    this.isOrdered = isOrdered;
    this.headings = [...this.section.querySelectorAll("th")];
    this.more = this.section.querySelector(".more");
    this.showsAll = false;
    this.opened = new Map();
    this.more.addEventListener("click", () => {
      this.showsAll = !this.showsAll;
      this.draw();
    });
  }

  show(rows, note) {
    this.rows = this.isOrdered ? rows : rows.sort((one, other) => (other.attention || 0) - (one.attention || 0));
    const count = rows.filter((row) => row.attention).length;
    setText(this.section.querySelector(".note"), rows.length > 0 ? note : "");
    setText(this.section.querySelector(".attention"), count > 0 ? needAttention(count) : "");
    for (const key of this.opened.keys()) {
      if (!rows.some((row) => row.key === key && row.work)) this.opened.delete(key);
    }
    this.draw();
  }

  toggle(key) {
    const work = this.rows.find((row) => row.key === key)?.work;
    if (!this.opened.delete(key) && work) this.opened.set(key, new Details(work.range));
    this.draw();
  }

  drawDetails(line, details, work) {
    line.className = "opened";
    if (line.firstElementChild?.firstElementChild !== details.root) {
      replaceWith(line, Object.assign(element("td", "all"), {colSpan: this.headings.length})).append(details.root);
    }
    details.follow(work);
  }

  drawOpener(cell, text, key) {
    let button = cell.querySelector("button");
    if (!button) {
      button = replaceWith(cell, Object.assign(element("button", "opener"), {type: "button"}));
      button.addEventListener("click", () => this.toggle(key));
    }
    button.setAttribute("aria-expanded", this.opened.has(key));
    setText(button, text);
  }

  drawRow(line, row) {
    for (const heading of this.headings.slice(line.cells.length)) {
      // A narrow screen has no headings, and shows this beside a figure instead.
      line.appendChild(element("td", heading.className)).dataset.label = heading.textContent;
    }
    paintAs(line, row.lease);
    line.className = row.tone || "";
    row.cells.forEach((cell, index) => {
      const target = line.cells[index];
      if (Array.isArray(cell)) drawGauge(target, ...cell);
      else if (cell.total) drawSweep(target, cell);
      else if (row.work && target.className === "name") this.drawOpener(target, cell, row.key);
      else setText(target, cell.text ?? cell);
      if (cell.tone) target.dataset.tone = cell.tone;
    });
  }

  draw() {
    const {rows, section} = this;
    const isKept = (row) => this.opened.has(row.key) || (row.attention && !this.isOrdered);
    const atFirst = new Set(rows.filter((row, index) => index < ROWS_AT_FIRST || isKept(row)));
    const lines = (this.showsAll ? rows : [...atFirst]).flatMap((row) => (
      this.opened.has(row.key) ?
        [row, {key: `${row.key} opened`, details: this.opened.get(row.key), work: row.work}] : [row]));
    reconcile(section.querySelector("tbody"), lines, (line) => line.key, () => element("tr", ""), (line, row) => {
      if (row.details) this.drawDetails(line, row.details, row.work);
      else this.drawRow(line, row);
    });
    section.querySelector("table").hidden = rows.length === 0;
    section.querySelector(".empty").hidden = rows.length > 0;
    const rest = rows.filter((row) => !atFirst.has(row));
    const troubled = rest.filter((row) => row.attention).length;
    this.more.hidden = rest.length === 0;
    setText(this.more, this.showsAll ? "Show fewer"
      : `Show ${number(rest.length)} more${troubled > 0 ? `, of which ${needAttention(troubled)}` : ""}`);
  }
}
