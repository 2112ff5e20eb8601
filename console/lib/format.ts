import type { Target } from "./types";

// Variation selectors and fillers can carry whole programs. One that makes an emoji is let through.
const UNSEEN = /(\p{Extended_Pictographic}\uFE0F|[\t\n])|[\p{Cc}\p{Cf}\p{Zl}\p{Zp}\p{DI}]/gu;

/** Spell out the characters with which a guest could hide or reorder what a reviewer reads. */
export function visible(text: string) {
  return text.replace(UNSEEN, (c, isPlain) =>
    isPlain ? c : `\\u{${c.codePointAt(0)?.toString(16)}}`,
  );
}

/** The same for a name, in which a line break is no more to be trusted. */
export const oneLine = (text: string) => visible(text).replace(/\n/g, "\\n");

export function size(bytes: number) {
  const units = ["B", "KiB", "MiB", "GiB", "TiB"];
  const power = Math.min(Math.max(Math.floor(Math.log2(bytes) / 10), 0), units.length - 1);
  const scaled = bytes / 1024 ** power;
  return `${Number(scaled.toFixed(scaled < 10 ? 1 : 0))} ${units[power]}`;
}

export function relative(time: string) {
  const seconds = (Date.now() - Date.parse(time)) / 1000;
  const far = Math.abs(seconds);
  if (far < 45) return seconds < -5 ? "in a moment" : "just now";
  const [unit, name] = far < 3570 ? [60, "min"] : far < 172800 ? [3600, "h"] : [86400, "days"];
  const span = `${Math.round(far / unit)} ${name}`;
  return seconds < 0 ? `in ${span}` : `${span} ago`;
}

export const clock = (time: string | number) =>
  new Date(time).toLocaleTimeString([], { hourCycle: "h23" });

export const counted = (count: number, one: string, many = `${one}s`) =>
  `${count.toLocaleString()} ${count === 1 ? one : many}`;

export const sentence = (text: string) => visible(text.replace(/^[a-z]+ /, capitalized));
const capitalized = (word: string) =>
  word === "spaced " ? word : word.charAt(0).toUpperCase() + word.slice(1);

export const titleOf = (sandbox: { id: string; name: string | null }) => sandbox.name ?? sandbox.id;

export const verbOf = ({ method, protocol }: Target) =>
  protocol === "dns" || !method ? protocol?.toUpperCase() : method;

export function placeOf({ protocol, host, port, path, query }: Target) {
  const shown = port && port !== 80 && port !== 443 && protocol !== "dns" ? `:${port}` : "";
  return oneLine(`${host ?? ""}${shown}${path ?? ""}${query ? `?${query}` : ""}`);
}
