// The three tables: leases, the queue, and finished jobs.

import {element, fromTemplate, paintAs, reconcile, setText} from "./dom.js";
import {bytes, counted, deviceLabel, duration, number, percent, sum} from "./format.js";

const ROWS_AT_FIRST = 10;
// A job that peaks below this part of its request is pointed out.
const WASTEFUL_BELOW = 0.5;

function drawGauge(cell, used, size) {
  const meter = cell.firstElementChild || cell.appendChild(fromTemplate("gauge"));
  const scale = Math.max(used, size, 1);
  meter.classList.toggle("over", used > size);
  meter.querySelector(".fill").style.width = `${(100 * used) / scale}%`;
  meter.querySelector(".mark").style.left = `${(100 * size) / scale}%`;
  setText(meter.lastElementChild, `${bytes(used)} of ${bytes(size)}`);
}

/** A row is {key, cells}, and perhaps `tone` and `lease`. A cell is text, or [used, size] for a gauge. */
class List {
  constructor(id) {
    this.section = document.getElementById(id);
    this.classes = [...this.section.querySelectorAll("th")].map((heading) => heading.className);
    this.more = this.section.querySelector(".more");
    this.isOpen = false;
    this.more.addEventListener("click", () => {
      this.isOpen = !this.isOpen;
      this.draw();
    });
  }

  show(items, toRow, note) {
    Object.assign(this, {items, toRow});
    setText(this.section.querySelector(".note"), items.length > 0 ? note : "");
    this.draw();
  }

  createRow() {
    const row = element("tr", "");
    row.append(...this.classes.map((name) => element("td", name)));
    return row;
  }

  draw() {
    const {items, section} = this;
    const rows = (this.isOpen ? items : items.slice(0, ROWS_AT_FIRST)).map(this.toRow);
    reconcile(section.querySelector("tbody"), rows, (row) => row.key, () => this.createRow(), (line, row) => {
      paintAs(line, row.lease);
      line.className = row.tone || "";
      row.cells.forEach((cell, index) => {
        if (Array.isArray(cell)) drawGauge(line.cells[index], ...cell);
        else setText(line.cells[index], cell);
      });
    });
    section.querySelector("table").hidden = items.length === 0;
    section.querySelector(".empty").hidden = items.length > 0;
    this.more.hidden = items.length <= ROWS_AT_FIRST;
    setText(this.more, this.isOpen ? "Show fewer" : `Show ${number(items.length - ROWS_AT_FIRST)} more`);
  }
}

const leases = new List("leases");
const queue = new List("queue");
const finished = new List("finished");

const ownerOf = (item, users) => users[item.uid] + (item.job ? `, job ${item.job}` : "");

const TONES = {plain: false, caution: "mild", alarm: "bad"};

export function showLeases({status, users, lease_views: views}) {
  const labels = new Map(status.devices.map((device) => [device.id, deviceLabel(device)]));
  const placeOf = (lease) => lease.devices.map((id) => labels.get(id) || id).join(", ").replace(/, GPU /g, ", ");
  leases.show(status.leases, (lease) => ({
    key: lease.id,
    lease: lease.id,
    tone: TONES[views[lease.id].state.tone],
    cells: [lease.id, lease.name, ownerOf(lease, users), placeOf(lease), [lease.used_bytes, lease.bytes],
      duration(lease.age_ms), views[lease.id].state.text],
  }), number(status.leases.length));
}

export function showQueue({status, users, sizes_wanted: wanted}) {
  const isCut = status.waiting_count > status.waiting.length;
  const count = `${isCut ? `the first ${status.waiting.length} of ` : ""}${number(status.waiting_count)}`;
  queue.show(status.waiting, (waiter) => ({
    key: waiter.id,
    cells: [waiter.id, waiter.name, ownerOf(waiter, users), wanted[waiter.id],
      waiter.priority ? String(waiter.priority) : "", duration(waiter.waited_ms), waiter.detail],
  }), `${count}, in the order of service`);
}

function verdictOn(lease) {
  if (lease.peak_bytes === null) return {words: "not measured", tone: "unknown"};
  const excess = lease.peak_bytes - lease.bytes;
  if (excess > 0) return {words: `${bytes(excess)} over its request`, tone: "bad"};
  const part = lease.peak_bytes / lease.bytes;
  const words = `${bytes(-excess)} never used (${percent(1 - part)})`;
  return {words: part < 1 ? words : "none", tone: part < WASTEFUL_BELOW && "mild"};
}

/** Weighted by time: an hour's waste matters more than a second's. */
function wasteOf(ended) {
  const measured = ended.filter((lease) => lease.peak_bytes !== null);
  const weight = (lease) => lease.devices.length * (lease.ended_ms - lease.started_ms);
  const reserved = sum(measured, (lease) => lease.bytes * weight(lease));
  const spare = sum(measured, (lease) => Math.max(lease.bytes - lease.peak_bytes, 0) * weight(lease));
  return reserved > 0 ? `; ${percent(spare / reserved)} of the memory they held was never used` : "";
}

export function showFinished({leases: ended, users}, nowMs) {
  finished.show([...ended].reverse(), (lease) => {
    const {words, tone} = verdictOn(lease);
    return {
      key: `${lease.id} ${lease.ended_ms}`,
      tone,
      cells: [lease.id, lease.name, ownerOf(lease, users), `${duration(nowMs - lease.ended_ms)} ago`,
        [lease.peak_bytes, lease.bytes], duration(lease.ended_ms - lease.started_ms), words],
    };
  }, `the last ${counted(ended.length, "job")}${wasteOf(ended)}`);
}
