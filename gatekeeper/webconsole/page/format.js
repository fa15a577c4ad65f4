// Numbers, sizes and times, as people read them.

const NUMBER = new Intl.NumberFormat("en");
const CLOCK = new Intl.DateTimeFormat("en-GB", { timeStyle: "medium" });
const DATE = new Intl.DateTimeFormat("en-GB", { dateStyle: "medium", timeStyle: "short" });
const DEFAULT_PORTS = { http: 80, https: 443 };

export const number = NUMBER.format;
export const clock = (time) => CLOCK.format(new Date(time));
export const date = (time) => DATE.format(new Date(time));

export function size(bytes) {
  const power = Math.min(4, Math.floor(Math.log2(bytes || 1) / 10));
  return `${(bytes / 1024 ** power).toFixed(power && 1)} ${["B", "KiB", "MiB", "GiB", "TiB"][power]}`;
}

export function duration(ms) {
  const units = [["d", 86_400_000], ["h", 3_600_000], ["min", 60_000], ["s", 1000]];
  const [unit, length] = units.find(([, each]) => ms >= each) ?? ["ms", 1];
  return `${+(ms / length).toFixed(length > 1 && ms < 10 * length ? 1 : 0)} ${unit}`;
}

export function authority({ protocol, host, port }) {
  if (!port || port === DEFAULT_PORTS[protocol]) return host;
  return host.includes(":") ? `[${host}]:${port}` : `${host}:${port}`;
}
