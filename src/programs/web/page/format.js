// Figures as the command line writes them.

export function bytes(count) {
  if (count === null) return "?";
  if (count === 0) return "0G";
  let power = 0;
  let value = count;
  for (; value >= 1023.5 && power < 4; power += 1) value /= 1024;
  const decimals = value < 10 ? 2 : Number(value < 100);
  return Number(value.toFixed(decimals)) + "BKMGT"[power];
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
export const sum = (items, figure) => items.reduce((total, item) => total + figure(item), 0);
export const deviceLabel = (device) => (device.kind === "pool" ? `Pool ${device.id}` : `GPU ${device.index}`);
