// The top of the page: notices, and the figures for the whole host.

import {element, reconcile, setText} from "./dom.js";
import {bytes, counted, duration, number, percent, sum} from "./format.js";

function setTile(id, figure, words) {
  const [first, second] = document.getElementById(id).querySelectorAll("dd");
  setText(first, figure);
  setText(second, words);
}

function showNotices({gate, notices}, bookingLines) {
  const closed = gate.enabled && gate.in_use ? [`New work waits: ${gate.message}.`] : [];
  const all = [...closed, ...bookingLines.map((line) => `${line}.`), ...notices];
  reconcile(document.getElementById("notices"), all, (text) => text, () => element("p", "banner mild"), setText);
}

export function showSummary({host, status, slices, booking_lines: bookingLines}) {
  const {devices, leases, waiting} = status;
  const parts = Object.values(slices).flat();
  const used = sum(parts, (part) => part.used);
  const unused = sum(parts, (part) => part.unused);
  const backlog = sum(status.backlog, (user) => user.jobs);
  const largest = Math.max(0, ...devices.map((device) => device.available_bytes));
  const capacity = sum(devices, (device) => device.capacity_bytes);
  const ram = status.ram ? `; ${bytes(status.ram.available_bytes)} RAM` : "";

  document.title = `berth on ${host}`;
  setText(document.getElementById("host"), host);
  setText(document.getElementById("version"), `berth ${status.broker.version}`);
  setTile("available", bytes(sum(devices, (device) => device.available_bytes)),
    `of ${bytes(capacity)}${devices.length > 1 ? `; ${bytes(largest)} in one piece` : ""}${ram}`);
  setTile("used", bytes(used), `by ${counted(leases.length, "lease")}`);
  setTile("unused", bytes(unused),
    used + unused > 0 ? `${percent(unused / (used + unused))} of what they hold` : "nothing is held");
  setTile("waiting", number(status.waiting_count + backlog),
    waiting.length > 0 ? `the next for ${duration(waiting[0].waited_ms)}` : "the queue is empty");
  showNotices(status, bookingLines);
}
