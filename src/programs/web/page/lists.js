// What the tables hold: leases, the queue, servers, bookings, submitted work that has ended, finished leases, and usage.

import {bytes, counted, deviceLabel, duration, number, percent, sum} from "./format.js";
import {List} from "./list.js";

// A job that peaks below this part of its request is pointed out.
const WASTEFUL_BELOW = 0.5;
const TONES = {plain: false, caution: "mild", alarm: "bad"};
const ATTENTION = {plain: 0, caution: 1, alarm: 2};

const leases = new List("leases");
const queue = new List("queue", {isOrdered: true});
const servers = new List("servers");
const bookings = new List("bookings");
const ended = new List("ended");
const finished = new List("finished", {isOrdered: true});
const usage = new List("usage");

const userOf = (item, users) => users[item.uid] + (item.group ? `, group ${item.group}` : "");
const ownerOf = (item, users) => userOf(item, users) + (item.job ? `, job ${item.job}` : "");
// Another broker tells whose work it has, and how large that is, but not its name.
const nameOf = ({id, name}) => (id?.startsWith("E") ? {text: name, tone: "unnamed"} : name);

/** Its mean use of cores, and its peak of host memory. */
const hostUseOf = ({mean_cpus: cpus, ram_peak_bytes: ram}) =>
  [cpus === null ? "" : `${cpus.toFixed(1)} cores`, ram === null ? "" : `${bytes(ram)} RAM`].filter(Boolean).join(", ");

export function showLeases({status, users, lease_views: views}) {
  const labels = new Map(status.devices.map((device) => [device.id, deviceLabel(device)]));
  const placeOf = (lease) => lease.devices.map((id) => labels.get(id) || id).join(", ").replace(/, GPU /g, ", ");
  leases.show(status.leases.map((lease) => ({
    key: lease.id,
    lease: lease.id,
    tone: TONES[views[lease.id].state.tone],
    attention: ATTENTION[views[lease.id].state.tone],
    cells: [lease.id, nameOf(lease), ownerOf(lease, users), placeOf(lease),
      [lease.used_bytes, lease.bytes, lease.devices.length],
      lease.load_percent === null ? "?" : `${lease.load_percent}%`, hostUseOf(lease), duration(lease.age_ms),
      views[lease.id].state.text],
  })), number(status.leases.length));
}

/** What the rows of submitted work have in common, whether or not it has ended. */
function aboutWork(row, frame, isOwner) {
  return {
    key: row.range ? `${row.uid} ${row.queue} ${row.range}` : row.id,
    attention: Number(row.failed > 0),
    work: isOwner && row.range && row.uid === frame.own_uid && row.queue === frame.own_queue ? row : null,
    owner: userOf(row, frame.users) + (row.jobs ? `, ${row.jobs}` : ""),
  };
}

export function showQueue(frame, isOwner) {
  const {rows, waiting, unlisted} = frame.queue;
  const hasPlaces = rows.some((row) => row.place);
  const order = hasPlaces || rows.filter((row) => row.id).length < 2 ? "" : "; one that fits sooner can pass those above it";
  const rest = unlisted > 0 ? `; ${number(unlisted)} of them are not listed here, but are in \`berth jobs\`` : "";
  queue.section.classList.toggle("placeless", !hasPlaces);
  queue.show(rows.map((row) => {
    const about = aboutWork(row, frame, isOwner);
    return {...about, cells: [row.place ? String(row.place) : "", row.id || "", nameOf(row), about.owner, row.wants,
      row.priority ? String(row.priority) : "", row.id ? duration(row.waited_ms) : "", row.total ? row : row.why]};
  }), `${counted(waiting, "job")} yet to start${order}${rest}`);
}

export function showEnded(frame, isOwner) {
  const rows = frame.ended.map((row) => {
    const about = aboutWork(row, frame, isOwner);
    return {...about, cells: [row.name, about.owner, `${duration(frame.time_ms - row.ended_ms)} ago`, row.wants, row]};
  });
  ended.section.hidden = rows.length === 0;
  ended.show(rows, rows.some((row) => row.work) ? "open one of your own for its parameters, errors and logs" : "");
}

export function showServers({status, users, server_states: states}) {
  servers.section.hidden = status.servers.length === 0;
  servers.show(status.servers.map((server, index) => ({
    key: `${index} ${server.name}`,
    lease: server.lease,
    tone: TONES[states[index].tone],
    cells: [server.lease || "", server.name, users[server.uid], number(server.requests), states[index].text],
  })), number(status.servers.length));
}

export function showBookings({status, users, booking_views: views}) {
  bookings.section.hidden = status.bookings.length === 0;
  bookings.show(status.bookings.map((booking) => {
    const {devices, size, starts, ends} = views[booking.id];
    const when = `from ${starts} to ${ends}`;
    return {key: booking.id, cells: [booking.id, nameOf(booking), users[booking.uid], devices, size, when]};
  }), number(status.bookings.length));
}

export function showUsage(rows) {
  usage.show(rows.map((cells) => ({key: cells[0], cells})), "the last 7 days; one G-h is a gigabyte for an hour");
}

// The peak of a job that failed, or was refused memory, says nothing of what it needs.
const showsItsNeed = (lease) => lease.peak_bytes !== null && lease.outcome !== "failed" && !lease.detail;

function verdictOn(lease) {
  // Its peak alone does not show that it used a card that it was not given.
  if (lease.overrun_cause) return {words: `overrun: ${lease.overrun_cause}`, tone: "bad"};
  if (lease.peak_bytes === null) return {words: "not measured", tone: "unknown"};
  const excess = lease.peak_bytes - lease.bytes;
  if (excess > 0) return {words: `${bytes(excess)} over its request`, tone: "bad"};
  if (!showsItsNeed(lease)) return {words: ""};
  const part = lease.peak_bytes / lease.bytes;
  const words = `${bytes(-excess)} never used (${percent(1 - part)})`;
  return {words: part < 1 ? words : "none", tone: part < WASTEFUL_BELOW && "mild"};
}

/** Weighted by time: an hour's waste matters more than a second's. */
function wasteOf(past) {
  const measured = past.filter(showsItsNeed);
  const weight = (lease) => lease.devices.length * (lease.ended_ms - lease.started_ms);
  const reserved = sum(measured, (lease) => lease.bytes * weight(lease));
  const spare = sum(measured, (lease) => Math.max(lease.bytes - lease.peak_bytes, 0) * weight(lease));
  return reserved > 0 ? `; ${percent(spare / reserved)} of the memory they held was never used` : "";
}

export function showFinished({leases: past, users, outcomes}, nowMs) {
  finished.show(past.map((lease, index) => {
    const {words, tone} = verdictOn(lease);
    return {
      key: `${lease.id} ${lease.ended_ms}`,
      tone,
      attention: Number(outcomes[index].tone === "alarm" || tone === "bad"),
      cells: [lease.id, lease.name, ownerOf(lease, users), `${duration(nowMs - lease.ended_ms)} ago`,
        [lease.peak_bytes, lease.bytes, lease.devices.length], duration(lease.ended_ms - lease.started_ms),
        outcomes[index], words],
    };
  }).reverse(), `the last ${counted(past.length, "lease")}${wasteOf(past)}`);
}
