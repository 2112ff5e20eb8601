// Calls to the API. The session's token is in this origin's storage and goes in a header, so no
// other page can have the browser send it.

import { byteString, spellOut } from "./bytes";
import { Store } from "./store";

const STORED = "spaced.session";
const ANSWER_MAX = 64 << 20; // a guest decides how long a listing or a diff is
export const SESSION = "/spaced/session";

export const token = new Store(localStorage.getItem(STORED));
export const connected = new Store(true);
/** Why the sign-in page is shown, if there is more to say. */
export const notice = new Store("");

addEventListener("storage", () => token.set(localStorage.getItem(STORED)));

export function setToken(value: string | null, why = "") {
  if (value === null) localStorage.removeItem(STORED);
  else localStorage.setItem(STORED, value);
  notice.set(why);
  token.set(value);
}

/** status is 0 if the daemon did not answer. */
export class ApiError extends Error {
  constructor(
    public status: number,
    message: string,
  ) {
    super(message);
  }
}

export const messageOf = (error: unknown) => (error instanceof Error ? error.message : `${error}`);

export interface Options {
  method?: string;
  body?: object;
  sandbox?: string;
  headers?: Record<string, string>;
  signal?: AbortSignal;
}

export function withQuery(path: string, params: Record<string, string | number | null>) {
  const given = Object.entries(params).filter(([, value]) => value !== null && value !== "");
  const query = given.map(([name, value]) => `${name}=${encodeURIComponent(`${value}`)}`);
  return query.length > 0 ? `${path}?${query.join("&")}` : path;
}

export async function request(path: string, options: Options = {}): Promise<Response> {
  const { body, sandbox, signal } = options;
  const used = token.value;
  const isOurs = options.headers === undefined;
  const headers: Record<string, string> = { ...(options.headers ?? { "X-Session": used ?? "" }) };
  const isFramed = body instanceof Uint8Array;
  if (sandbox) headers["E2b-Sandbox-Id"] = sandbox;
  if (body) headers["Content-Type"] = isFramed ? "application/connect+json" : "application/json";

  let response: Response;
  try {
    response = await fetch(path, {
      method: options.method ?? (body ? "POST" : "GET"),
      body: isFramed ? (body as BodyInit) : body && JSON.stringify(body),
      headers,
      signal,
      credentials: "omit",
    });
  } catch (error) {
    if (signal?.aborted) throw error;
    connected.set(false);
    throw new ApiError(0, "spaced cannot be reached");
  }
  connected.set(true);
  if (response.ok) return response;

  // A reload of the daemon's keys can cut a request of a session that goes on.
  if (response.status === 401 && isOurs && used === token.value) {
    if (path !== SESSION) request(SESSION).catch(() => {});
    else if (!options.method) setToken(null, "Your session has ended. Sign in again.");
  }
  const failure = await response.json().catch(() => ({}));
  throw new ApiError(response.status, failure.message ?? `status ${response.status}`);
}

export async function jsonOf<T>(response: Response): Promise<T> {
  const decoder = new TextDecoder();
  let why = "was cut short";
  try {
    const body = await join(response, ANSWER_MAX, (bytes) =>
      decoder.decode(bytes, { stream: true }),
    );
    if (body.isWhole) return JSON.parse(body.text);
    why = "is too large to show; look at a smaller folder";
  } catch {
    // The connection broke, or the text ends in the middle.
  }
  throw new ApiError(502, `the answer ${why}`);
}

export async function call<T>(path: string, options: Options = {}): Promise<T> {
  return jsonOf(await request(path, options));
}

/**
 * Trade an API key, or a link's token, for a session. Neither is kept. The session that it replaces
 * is ended, since nobody could sign out of it any more.
 */
export async function signIn(headers: Record<string, string>) {
  const old = token.value;
  setToken((await call<{ token: string }>(SESSION, { body: {}, headers })).token);
  if (old)
    await request(SESSION, { method: "DELETE", headers: { "X-Session": old } }).catch(() => {});
}

export async function* chunksOf(response: Response) {
  const reader = response.body?.getReader();
  try {
    for (let part = await reader?.read(); part?.value; part = await reader?.read()) {
      yield part.value;
    }
  } finally {
    reader?.cancel().catch(() => {});
  }
}

async function join(response: Response, max: number, decode: (bytes: Uint8Array) => string) {
  let text = "";
  for await (const chunk of chunksOf(response)) {
    text += decode(chunk);
    if (text.length > max) return { text, isWhole: false };
  }
  return { text, isWhole: true };
}

/** The text of an answer, up to about max bytes. */
export async function readText(path: string, max: number, options: Options) {
  const { text, isWhole } = await join(await request(path, options), max, byteString);
  return { text: spellOut(text), isWhole };
}

/** A blob's address is of this origin, so a guest's file gets a type that no browser shows. */
export async function download(path: string, name: string, options: Options = {}) {
  const bytes = await (await request(path, options)).blob();
  const link = document.createElement("a");
  link.href = URL.createObjectURL(new Blob([bytes], { type: "application/octet-stream" }));
  link.download = name;
  link.click();
  setTimeout(() => URL.revokeObjectURL(link.href), 60_000);
}
