// A guest's bytes need not be UTF-8. A byte string here has one character for each byte.

const CHUNK = 8192; // arguments to one call

// The well-formed sequences of more than one byte, and else a stray byte.
const WIDE =
  /([\xc2-\xdf][\x80-\xbf]|(?:\xe0[\xa0-\xbf]|\xed[\x80-\x9f]|[\xe1-\xec\xee\xef][\x80-\xbf])[\x80-\xbf]|(?:\xf0[\x90-\xbf]|\xf4[\x80-\x8f]|[\xf1-\xf3][\x80-\xbf])[\x80-\xbf]{2})|[\x80-\xff]/g;

export function byteString(bytes: Uint8Array) {
  let all = "";
  for (let at = 0; at < bytes.length; at += CHUNK) {
    all += String.fromCharCode(...bytes.subarray(at, at + CHUNK));
  }
  return all;
}

const hex = (byte: string) => byte.charCodeAt(0).toString(16);

/** A stray byte becomes \xe9. A decoder would give all of them one sign, and so hide a change. */
export function spellOut(bytes: string) {
  return bytes.replace(WIDE, (found, isWellFormed) =>
    isWellFormed
      ? decodeURIComponent(found.replace(/./g, (b) => `%${hex(b)}`))
      : `\\x${hex(found)}`,
  );
}
