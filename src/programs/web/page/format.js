// Figures as the command line writes them.

const decimalsFor = (value) => (value < 10 ? 2 : Number(value < 100));

export function bytes(count) {
  if (count === null) return "?";
  if (count === 0) return "0G";
  let power = 0;
  let value = count;
  for (; value >= 1023.5 && power < 4; power += 1) value /= 1024;
  return Number(value.toFixed(decimalsFor(value))) + "BKMGT"[power];
}

/** For what is available, which must never be shown as more than it is. */
export function bytesAtMost(count) {
  let unit = 1;
  while (count / unit >= 1024 && unit < 1024 ** 4) unit *= 1024;
  const steps = 10 ** decimalsFor(count / unit);
  return bytes((Math.floor((count / unit) * steps) / steps) * unit);
}

const UNITS = [[86400, "d"], [3600, "h"], [60, "m"], [1, "s"]];

export function duration(milliseconds) {
  const seconds = Math.floor(milliseconds / 1000);
  const index = UNITS.findIndex(([length]) => seconds >= length);
  if (index < 0) return "0s";
  const [length, name] = UNITS[index];
  const text = Math.floor(seconds / length) + name;
  if (length === 1) return text;
  const [nextLength, nextName] = UNITS[index + 1];
  const rest = Math.floor((seconds % length) / nextLength);
  return rest === 0 ? text : text + rest + nextName;
}

export const percent = (fraction) => `${Math.round(fraction * 100)}%`;
export const number = (count) => count.toLocaleString("en");
export const counted = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;
export const clock = (milliseconds) => new Date(milliseconds).toTimeString().slice(0, 8);
export const asSentence = (text) => `${text[0].toUpperCase()}${text.slice(1)}.`;

/** Like 2027-01-04 09:00:00, in the browser's time zone. */
export function dateAndClock(milliseconds) {
  const offsetMs = new Date(milliseconds).getTimezoneOffset() * 60000;
  return `${new Date(milliseconds - offsetMs).toISOString().slice(0, 10)} ${clock(milliseconds)}`;
}

export const sum = (items, figure) => items.reduce((total, item) => total + figure(item), 0);
export const deviceLabel = (device) => (device.kind === "pool" ? `Pool ${device.id}` : `GPU ${device.index}`);
