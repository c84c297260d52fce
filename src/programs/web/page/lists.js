// The tables: leases, the queue, bookings, finished jobs, and usage.

import {element, fromTemplate, paintAs, reconcile, setText} from "./dom.js";
import {bytes, counted, deviceLabel, duration, number, percent, sum} from "./format.js";

const ROWS_AT_FIRST = 10;
// A job that peaks below this part of its request is pointed out.
const WASTEFUL_BELOW = 0.5;

function drawGauge(cell, used, size, devices) {
  const meter = cell.firstElementChild || cell.appendChild(fromTemplate("gauge"));
  const scale = Math.max(used, size, 1);
  meter.classList.toggle("over", used > size);
  meter.querySelector(".fill").style.width = `${(100 * used) / scale}%`;
  meter.querySelector(".mark").style.left = `${(100 * size) / scale}%`;
  setText(meter.lastElementChild, `${bytes(used)} of ${bytes(size)}${devices > 1 ? " each" : ""}`);
}

function drawSweep(cell, {total, ended, counts, why}) {
  const [bar, figures, words] = (cell.firstElementChild || cell.appendChild(fromTemplate("sweep"))).children;
  Object.assign(bar, {max: total, value: ended});
  bar.setAttribute("aria-label", `${number(ended)} of ${counted(total, "job")} have ended`);
  setText(figures, counts);
  setText(words, why);
}

/**
 * A row is {key, cells}, and perhaps `tone` and `lease`. A cell is text, {text, tone}, a sweep's row of the queue,
 * or [used, size, devices] for a gauge.
 */
class List {
  constructor(id) {
    this.section = document.getElementById(id);
    this.headings = [...this.section.querySelectorAll("th")];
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
    for (const heading of this.headings) {
      // A narrow screen has no headings, and shows this beside a figure instead.
      row.appendChild(element("td", heading.className)).dataset.label = heading.textContent;
    }
    return row;
  }

  draw() {
    const {items, section} = this;
    const rows = (this.isOpen ? items : items.slice(0, ROWS_AT_FIRST)).map(this.toRow);
    reconcile(section.querySelector("tbody"), rows, (row) => row.key, () => this.createRow(), (line, row) => {
      paintAs(line, row.lease);
      line.className = row.tone || "";
      row.cells.forEach((cell, index) => {
        const target = line.cells[index];
        if (Array.isArray(cell)) drawGauge(target, ...cell);
        else if (cell.total) drawSweep(target, cell);
        else setText(target, cell.text ?? cell);
        if (cell.tone) target.dataset.tone = cell.tone;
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
const bookings = new List("bookings");
const finished = new List("finished");
const usage = new List("usage");

const ownerOf = (item, users) => users[item.uid] + (item.job ? `, job ${item.job}` : "");

const TONES = {plain: false, caution: "mild", alarm: "bad"};

export function showLeases({status, users, lease_views: views}) {
  const labels = new Map(status.devices.map((device) => [device.id, deviceLabel(device)]));
  const placeOf = (lease) => lease.devices.map((id) => labels.get(id) || id).join(", ").replace(/, GPU /g, ", ");
  leases.show(status.leases, (lease) => ({
    key: lease.id,
    lease: lease.id,
    tone: TONES[views[lease.id].state.tone],
    cells: [lease.id, lease.name, ownerOf(lease, users), placeOf(lease),
      [lease.used_bytes, lease.bytes, lease.devices.length],
      lease.load_percent === null ? "?" : `${lease.load_percent}%`, duration(lease.age_ms), views[lease.id].state.text],
  }), number(status.leases.length));
}

export function showQueue({queue: {rows, waiting, unlisted}, users}) {
  const rest = unlisted > 0 ? `; ${number(unlisted)} of them are not listed here, but are in \`berth jobs\`` : "";
  queue.show(rows, (row) => ({
    key: row.jobs ? `${row.uid} ${row.jobs} ${row.total}` : row.id,
    cells: [row.place ? String(row.place) : "", row.id || "", row.name, users[row.uid] + (row.jobs ? `, ${row.jobs}` : ""),
      row.wants, row.priority ? String(row.priority) : "", row.id ? duration(row.waited_ms) : "", row.total ? row : row.why],
  }), `${counted(waiting, "job")} yet to start, in the order of service${rest}`);
}

export function showBookings({status, users, booking_views: views}) {
  bookings.section.hidden = status.bookings.length === 0;
  bookings.show(status.bookings, ({id, name, uid}) => ({
    key: id,
    cells: [id, name, users[uid], views[id].devices, views[id].size, `from ${views[id].starts} to ${views[id].ends}`],
  }), number(status.bookings.length));
}

export function showUsage(rows) {
  usage.show(rows, (cells) => ({key: cells[0], cells}), "the last 7 days; one G-h is a gigabyte for an hour");
}

function verdictOn(lease) {
  // Its peak alone does not show that it used a card that it was not given.
  if (lease.overrun_cause) return {words: `overrun: ${lease.overrun_cause}`, tone: "bad"};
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

export function showFinished({leases: ended, users, outcomes}, nowMs) {
  finished.show(ended.map((lease, index) => ({...lease, outcome: outcomes[index]})).reverse(), (lease) => {
    const {words, tone} = verdictOn(lease);
    return {
      key: `${lease.id} ${lease.ended_ms}`,
      tone,
      cells: [lease.id, lease.name, ownerOf(lease, users), `${duration(nowMs - lease.ended_ms)} ago`,
        [lease.peak_bytes, lease.bytes, lease.devices.length], duration(lease.ended_ms - lease.started_ms),
        lease.outcome, words],
    };
  }, `the last ${counted(ended.length, "job")}${wasteOf(ended)}`);
}
