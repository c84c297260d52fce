// Keeps the connection to `berth web`, and says so when what is on the page is no longer true.

import {showDevices} from "./devices.js";
import {setText} from "./dom.js";
import {asSentence, clock} from "./format.js";
import {showBookings, showEnded, showFinished, showLeases, showQueue, showServers, showUsage} from "./lists.js";
import {showSummary} from "./summary.js";
import {Timeline} from "./timeline.js";

// The server speaks each second, or every five while the broker is stuck.
const SILENCE_MS = 15000;
const RETRY_MS = 2000;

const main = document.querySelector("main");
const spanButtons = [...document.querySelectorAll("#spans button")];
// The address keeps the span, so that a reload or a bookmark does too.
let span = spanButtons.find((button) => `#${button.value}` === location.hash)?.value || "5m";
let source = null;
let timer = null;
let timeline = null;
let frame = null;
let finished = {leases: [], users: {}, outcomes: []};
let faults = {};
let isOwner = false;

function showConnection(state, headline = "", words = "") {
  const trouble = document.getElementById("trouble");
  const chip = document.getElementById("connection");
  setText(chip, state);
  chip.className = `chip ${headline ? "bad" : "good"}`;
  trouble.hidden = !headline;
  main.classList.toggle("stale", Boolean(headline));
  setText(trouble.firstElementChild, headline);
  setText(trouble.lastElementChild, words + (headline && frame ? ` Below is how it was at ${clock(frame.time_ms)}.` : ""));
  if (headline) document.title = `berth: ${state.toLowerCase()}`;
}

const handlers = {
  visitor(message) {
    isOwner = message.is_owner;
  },
  faults({devices}) {
    faults = devices;
    if (frame) showDevices(frame, timeline, faults);
  },
  timeline(message) {
    timeline = new Timeline(message);
  },
  points(message) {
    timeline.add(message);
  },
  status(message) {
    frame = message;
    showSummary(frame);
    showDevices(frame, timeline, faults);
    showLeases(frame);
    showQueue(frame, isOwner);
    showServers(frame);
    showEnded(frame, isOwner);
    showBookings(frame);
    showFinished(finished, frame.time_ms);
    showConnection("Live");
    main.hidden = false;
  },
  finished(message) {
    finished = message;
    if (frame) showFinished(finished, frame.time_ms);
  },
  usage({rows}) {
    showUsage(rows);
  },
  gone({message}) {
    showConnection("No broker", "The broker is gone.", asSentence(message));
  },
};

function hangUp() {
  clearTimeout(timer);
  if (source) source.close();
  source = null;
}

/** An EventSource does not tell why it was refused. */
async function reasonForRefusal() {
  const abort = new AbortController();
  setTimeout(() => abort.abort(), RETRY_MS);
  const response = await fetch("v1/live", {signal: abort.signal});
  return response.headers.get("Content-Type").startsWith("text/plain") ? (await response.text()).trim() : "";
}

function connect() {
  hangUp();
  // A browser has few connections for each host, and a phone has a battery.
  if (document.hidden) return;
  const retry = async () => {
    const wasRefused = source.readyState === EventSource.CLOSED;
    hangUp();
    timer = setTimeout(connect, RETRY_MS);
    const reason = wasRefused ? await reasonForRefusal().catch(() => "") : "";
    if (!source) showConnection("Offline", "No connection to berth web.", reason || "This page keeps trying.");
  };
  source = new EventSource(`v1/live?span=${span}`);
  source.addEventListener("error", retry);
  timer = setTimeout(retry, SILENCE_MS);
  for (const [name, handle] of Object.entries(handlers)) {
    source.addEventListener(name, (event) => {
      clearTimeout(timer);
      timer = setTimeout(retry, SILENCE_MS);
      handle(JSON.parse(event.data));
    });
  }
}

for (const button of spanButtons) {
  button.setAttribute("aria-pressed", button.value === span);
  button.addEventListener("click", () => {
    span = button.value;
    history.replaceState(null, "", `#${span}`);
    for (const each of spanButtons) each.setAttribute("aria-pressed", each === button);
    connect();
  });
}
showUsage([]);
document.addEventListener("visibilitychange", connect);
connect();
