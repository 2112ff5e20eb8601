// Reading git's patches. Their contents are a guest's.

import { diffWordsWithSpace, parsePatch } from "diff";

const WORDS_MAX = 400; // the longest line whose changed words are marked

export interface Line {
  sign: string; // "+", "-", " ", "@" for a hunk's head, or "\" for a remark
  text: string;
  before?: number;
  after?: number;
  /** The line that this one replaces, or is replaced by. */
  partner?: string;
}

const byte = (digits: string, radix: number) => String.fromCharCode(Number.parseInt(digits, radix));

/** A list of differences spells the bytes of a name that is not UTF-8 in this way. */
export const SPELT = /\\x([0-9a-f]{2})/g;

// A real name can look spelt. Both then have one key, so that neither can stand in for the other.
const unspell = (bytes: string) => bytes.replace(SPELT, (_, hex: string) => byte(hex, 16));

/** The key in splitPatch's answer for a name from a list of differences. */
export const keyOf = (name: string) =>
  unspell(Array.from(new TextEncoder().encode(name), (n) => String.fromCharCode(n)).join(""));

/** An inspector writes the bytes of an unusual name in octal, between quotes. */
function unquote(name: string) {
  if (!name.startsWith('"')) return name;
  return name.slice(1, -1).replace(/\\([0-7]{3})/g, (_, octal: string) => byte(octal, 8));
}

/** Each file's parts, by its key. A file whose type changed has two. */
export function splitPatch(patch: string) {
  const files = new Map<string, string[]>();
  for (const part of `\n${patch}`.split("\ndiff --git ").slice(1)) {
    const names = part.split("\n", 1)[0] ?? "";
    const key = unspell(unquote(names.slice(0, (names.length - 1) / 2)).slice("a/".length));
    files.set(key, [...(files.get(key) ?? []), part]);
  }
  return files;
}

function pairUp(lines: Line[]) {
  for (let start = 0; start < lines.length; ) {
    let middle = start;
    while (lines[middle]?.sign === "-") middle++;
    let end = middle;
    while (lines[end]?.sign === "+") end++;
    for (let i = 0; end - middle === middle - start && start + i < middle; i++) {
      const [removed, added] = [lines[start + i], lines[middle + i]];
      if (removed && added) [removed.partner, added.partner] = [added.text, removed.text];
    }
    start = Math.max(end, start + 1);
  }
}

// The library also ends a line at these, so a file's text could pass for the patch's own lines.
const BREAKS = /(?![\t\n])\p{Cc}/gu;

export function linesOf(part: string): Line[] {
  const start = part.indexOf("\n@@ ");
  const head = start === -1 ? part : part.slice(0, start);
  const modes = /\nold mode \d\d\d(\d+)\nnew mode \d\d\d(\d+)/.exec(head);
  const lines: Line[] = modes ? [{ sign: "\\", text: `Mode ${modes[1]} → ${modes[2]}` }] : [];
  if (head.includes("\nnew file mode 100755")) lines.push({ sign: "\\", text: "Executable" });
  if (head.includes("\nGIT binary patch\n")) lines.push({ sign: "\\", text: "Binary file" });
  if (start === -1) return lines;

  const body = part.slice(start + 1).replace(BREAKS, (c) => `\\u{${c.charCodeAt(0).toString(16)}}`);
  for (const hunk of parsePatch(body).flatMap((file) => file.hunks)) {
    let [before, after] = [hunk.oldStart, hunk.newStart];
    if (before > 1 || after > 1) lines.push({ sign: "@", text: "⋯" });
    for (const line of hunk.lines.filter(Boolean)) {
      const sign = line.charAt(0);
      lines.push({
        sign,
        text: line.slice(1),
        before: sign === "-" || sign === " " ? before++ : undefined,
        after: sign === "+" || sign === " " ? after++ : undefined,
      });
    }
  }
  pairUp(lines);
  return lines;
}

/** A line in pieces, of which those that its partner lacks are marked. */
export function piecesOf({ text, partner }: Line) {
  if (partner === undefined || Math.max(text.length, partner.length) > WORDS_MAX) {
    return [{ text, isMarked: false }];
  }
  return diffWordsWithSpace(partner, text)
    .filter((piece) => !piece.removed)
    .map((piece) => ({ text: piece.value, isMarked: piece.added === true }));
}
