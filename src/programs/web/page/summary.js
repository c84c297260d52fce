// The top of the page: notices, and the figures for the whole host.

import {element, reconcile, setText} from "./dom.js";
import {bytes, bytesAtMost, counted, duration, number, percent, sum} from "./format.js";

function setTile(id, figure, words) {
  const [first, second] = document.getElementById(id).querySelectorAll("dd");
  setText(first, figure);
  setText(second, words);
}

function showNotices({gate, notices}) {
  const closed = gate.enabled && gate.in_use ? [`New work waits: ${gate.message}.`] : [];
  const all = [...closed, ...notices];
  reconcile(document.getElementById("notices"), all, (text) => text, () => element("p", "banner mild"), setText);
}

function aboutWaiting({rows, waiting, held}) {
  if (waiting === 0) return "the queue is empty";
  const [first] = rows;
  const words = first?.id ? `the first has waited ${duration(first.waited_ms)}` : "none of them for memory";
  return held > 0 ? `${words}; ${number(held)} held` : words;
}

export function showSummary({host, status, slices, queue, caps}) {
  const {devices, leases} = status;
  const parts = Object.values(slices).flat();
  const used = sum(parts, (part) => part.used);
  const unused = sum(parts, (part) => part.unused);
  const kept = sum(devices, (device) => device.kept_bytes);
  const largest = Math.max(0, ...devices.map((device) => device.available_bytes));
  const capacity = sum(devices, (device) => device.capacity_bytes);
  const ram = status.ram ? `; ${bytesAtMost(status.ram.available_bytes)} RAM` : "";
  const ofIt = kept > 0 ? `; ${bytes(kept)} more is free, but kept back` : "";

  document.title = `berth on ${host}`;
  setText(document.getElementById("host"), host);
  setText(document.getElementById("version"), `berth ${status.broker.version}`);
  setTile("available", bytesAtMost(sum(devices, (device) => device.available_bytes)),
    `of ${bytes(capacity)}${devices.length > 1 ? `; ${bytesAtMost(largest)} in one piece` : ""}${ofIt}${ram}`);
  setTile("used", bytes(used), `by ${counted(leases.length, "lease")}`);
  setTile("unused", bytes(unused),
    used + unused > 0 ? `${percent(unused / (used + unused))} of what they hold` : "nothing is held");
  setTile("waiting", number(queue.waiting), aboutWaiting(queue));
  setText(document.getElementById("caps"), caps);
  showNotices(status);
}
