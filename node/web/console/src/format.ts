import { timestampDate, type Timestamp } from "@bufbuild/protobuf/wkt";

export const whole = (n: number | bigint) => n.toLocaleString("en");

export const count = (n: number | bigint, noun: string) => `${whole(n)} ${noun}${Number(n) === 1 ? "" : "s"}`;

export const percent = (share: number) => `${Math.round(100 * share)}%`;

export const sum = <T>(list: readonly T[], of: (item: T) => number | bigint) => list.reduce((total, item) => total + Number(of(item)), 0);

export function size(bytes: number | bigint) {
  const power = Math.min(Math.floor(Math.log2(Math.max(Number(bytes), 1)) / 10), 5);
  return `${+(Number(bytes) / 1024 ** power).toFixed(1)} ${["B", "KiB", "MiB", "GiB", "TiB", "PiB"][power]}`;
}

export function duration(seconds: number) {
  if (seconds < 1) return seconds > 0 ? `${Math.max(Math.round(seconds * 1000), 1)} ms` : "0 s";
  if (seconds < 59.5) return `${+seconds.toFixed(seconds < 10 ? 1 : 0)} s`;
  const s = Math.round(seconds);
  const two = (unit: number, name: string, part: number, partName: string) =>
    `${Math.floor(s / unit)} ${name}` + (s % unit >= part ? ` ${Math.floor((s % unit) / part)} ${partName}` : "");
  return s < 3600 ? two(60, "min", 1, "s") : s < 86400 ? two(3600, "h", 60, "min") : two(86400, "d", 3600, "h");
}

export const epoch = (time: Timestamp | undefined) => (time ? timestampDate(time).getTime() : Date.now()) / 1000;

/** The time of day, with the date unless that is today. */
export function when(time: Timestamp | undefined) {
  if (!time) return "";
  const date = timestampDate(time);
  const today = date.toDateString() === new Date().toDateString();
  return date.toLocaleString(undefined, today ? { timeStyle: "medium" } : { dateStyle: "medium", timeStyle: "short" });
}

export const clip = (text: string, length: number) => (text.length > length ? `${text.slice(0, length - 1)}…` : text);

export const utf8 = (bytes: Uint8Array) => new TextDecoder().decode(bytes);

export const credits = (n: number) => n.toLocaleString("en", n < 1 ? { maximumSignificantDigits: 3 } : { maximumFractionDigits: 2 });

/** Orders names so that node2 comes before node10. */
export const byName = (a: string, b: string) => collator.compare(a, b);
const collator = new Intl.Collator("en", { numeric: true });

/** The items by their keys, both in the order that they came. */
export function groupBy<T>(items: Iterable<T>, keyOf: (item: T) => string) {
  const groups = new Map<string, [T, ...T[]]>();
  for (const item of items) {
    const key = keyOf(item);
    if (!groups.get(key)?.push(item)) groups.set(key, [item]);
  }
  return groups;
}
