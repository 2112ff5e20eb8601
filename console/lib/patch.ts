// Reading git's patches. Their contents are a guest's.

import { diffWordsWithSpace, parsePatch } from "diff";
import { byteString } from "./bytes";
import type { Difference } from "./types";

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

const bytesOf = (text: string) => byteString(new TextEncoder().encode(text));

export const folderOf = (path: string) => path.slice(0, path.lastIndexOf("/") + 1);

/** The key of a file in the patch of top, which is the file itself or a folder above it. */
export function keyIn(top: string, file: Difference) {
  const path = file.path_hex?.replace(/../g, (hex) => byte(hex, 16)) ?? bytesOf(file.path);
  const folder = bytesOf(top) === path ? folderOf(path) : bytesOf(top).replace(/\/*$/, "/");
  return path.startsWith(folder) ? path.slice(folder.length) : "";
}

/** How many of these changes a patch of top cannot hold in full. */
export function countLeftOut(top: string, all: Difference[]) {
  const filled = new Set(all.map(({ path }) => folderOf(path)));
  const isGits = (mode?: string) => mode === "644" || mode === "755";
  return all.filter((file) => {
    const { type, aspects, change, mode } = file;
    if (type === "special" || /(^|\/)\.git(\/|$)/i.test(keyIn(top, file))) return true;
    if (aspects.includes("owner") || aspects.includes("attributes")) return true;
    if (type === "directory") return aspects.includes("mode") || !filled.has(`${file.path}/`);
    if (aspects.includes("mode")) return !isGits(mode) || !isGits(file.old_mode);
    return type === "file" && change === "added" && !isGits(mode);
  }).length;
}

/** An inspector writes the bytes of an unusual name in octal, between quotes. */
function unquote(name: string) {
  if (!name.startsWith('"')) return name;
  return name.slice(1, -1).replace(/\\([0-7]{3})/g, (_, octal: string) => byte(octal, 8));
}

/**
 * Each file's parts, by the bytes of its name. A file whose type changed has two. Unless the patch
 * is whole, the file named by cut lacks its end.
 */
export function splitPatch(patch: string, isWhole: boolean) {
  const files = new Map<string, string[]>();
  let key = "";
  for (const part of `\n${patch}`.split("\ndiff --git ").slice(1)) {
    if (!part.includes("\n")) break;
    const names = part.split("\n", 1)[0] ?? "";
    key = unquote(names.slice(0, (names.length - 1) / 2)).slice("a/".length);
    files.set(key, [...(files.get(key) ?? []), part]);
  }
  return { files, cut: isWhole ? null : key };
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
  const lines: Line[] = [];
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
