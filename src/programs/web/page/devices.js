// A card for each device: its state, who holds it now, and its timeline.

import {Chart, PERIODS} from "./chart.js";
import {element, fromTemplate, paintAs, reconcile, setText} from "./dom.js";
import {asSentence, bytes, bytesAtMost, dateAndClock, deviceLabel, sum} from "./format.js";

const section = document.getElementById("devices");
const charts = new WeakMap();
// A narrower slice has no room for a name.
const NAMED_FROM = 0.09;
const OUTSIDERS_LISTED = 8;
const FAULTS_LISTED = 3;

function createCard() {
  const card = fromTemplate("device");
  charts.set(card, new Chart(card.querySelector(".chart")));
  return card;
}

function setChip(chip, {text, tone}) {
  setText(chip, text);
  chip.classList.toggle("mild", tone === "caution");
  chip.classList.toggle("bad", tone === "alarm");
}

function partsOf(device, slices, leases, kept) {
  const parts = slices.map(({lease, used, unused}) => {
    const held = leases.get(lease);
    const name = held ? `${lease} ${held.name}` : "Other use by leases";
    // The slice of a lease that overruns is as large as its use, and not as its size.
    const hint = `${name}: ${bytes(used)} of ${bytes(held?.bytes ?? used + unused)}`;
    return {key: lease, lease, name, used, size: used + unused, hint};
  });
  const size = device.foreign_bytes;
  parts.push({key: "foreign", name: "foreign", used: size, size, hint: `Foreign: ${bytes(size)}`});
  parts.push({key: "withheld", name: "not available", used: 0, size: device.kept_bytes, hint: kept});
  return parts.filter((part) => part.size > 0);
}

function drawBar(bar, device, parts) {
  const scale = Math.max(device.capacity_bytes, sum(parts, (part) => part.size));
  bar.setAttribute("aria-label", parts.map((part) => part.hint).join("; ") || "Nothing is held");
  reconcile(bar, parts, (part) => part.key, () => fromTemplate("slice"), (slice, part) => {
    paintAs(slice, part.lease);
    for (const kind of ["foreign", "withheld"]) slice.classList.toggle(kind, part.key === kind);
    slice.title = part.hint;
    slice.style.width = `${(100 * part.size) / scale}%`;
    slice.firstElementChild.style.width = `${(100 * part.used) / part.size}%`;
    setText(slice.lastElementChild, part.size / scale >= NAMED_FROM ? part.name : "");
  });
}

function listOutsiders(list, holders, users) {
  const lines = holders.slice(0, OUTSIDERS_LISTED).map(({name, pid, uid, bytes: size, graphics}) => {
    const program = `${name || "?"} (pid ${pid}${graphics ? ", graphics" : ""})`;
    return `Outside berth: ${program} of ${users[uid] || "an unknown user"}, ${bytes(size)}`;
  });
  if (holders.length > lines.length) lines.push(`and ${holders.length - lines.length} smaller`);
  reconcile(list, lines, (line) => line, () => element("li", ""), setText);
}

/** The fault that keeps the device out of service is at the top of its card, and so is not listed again. */
function showFaults(card, problem, faults) {
  const dated = ({time_ms: time, cause}) => `${dateAndClock(time)} ${cause}`;
  const standing = faults.filter(({cause}) => cause === problem).pop();
  setText(card.querySelector(".problem"), standing ? dated(standing) : problem || "");
  const past = faults.filter((fault) => fault !== standing).slice(-FAULTS_LISTED).map(dated);
  reconcile(card.querySelector(".causes"), past, (line) => line, () => element("li", ""), setText);
}

export function showDevices({status, slices, users, kept, device_views: views}, timeline, faults) {
  const leases = new Map(status.leases.map((lease) => [lease.id, lease]));
  reconcile(section.querySelector(".cards"), status.devices, (device) => device.id, createCard, (card, device) => {
    const part = (selector) => card.querySelector(selector);
    const isRead = device.available_bytes !== null;
    const view = views[device.id];
    setText(part("h3"), deviceLabel(device));
    part("h3").title = device.id;
    setText(part(".model"), device.kind === "pool" ? "host memory" : device.name);
    setChip(part(".state"), view.state);
    setChip(part(".pressure"), view.pressure);
    setText(part(".free strong"), isRead ? bytesAtMost(device.available_bytes) : "");
    setText(part(".free span"), isRead ? `of ${bytes(device.capacity_bytes)} available` : "no reading");
    showFaults(card, device.problem, faults[device.id] || []);
    setText(part(".load"), device.kind === "pool" ? "" : view.load || "load ?");
    setText(part(".kept"), kept[device.id] && asSentence(kept[device.id]));
    listOutsiders(part(".outsiders"), device.foreign, users);
    drawBar(part(".bar"), device, partsOf(device, slices[device.id], leases, kept[device.id]));
    charts.get(card).draw(device, status, timeline);
  });
  section.querySelector(".empty").hidden = status.devices.length > 0;
  for (const [name, marks] of Object.entries(PERIODS)) {
    const isShown = status.devices.some((device) => timeline.stretches(device.id).some((point) => point.marks & marks));
    section.querySelector(`.legend .${name}`).hidden = !isShown;
  }
}
