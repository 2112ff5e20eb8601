// A shell in a guest, by the API's process calls. It outlives the page, and is found by its tag.

import { ApiError, call, chunksOf, request } from "./api";

const HEADER = 5;
const FRAME_MAX = 4 << 20;
export const LOGIN = "command -v bash >/dev/null && exec bash -il; exec sh -il";

export interface Size {
  rows: number;
  cols: number;
}

interface Message {
  event?: { start?: object; data?: { pty?: string }; end?: object };
  error?: { code: string; message: string };
}

function frame(message: object) {
  const json = new TextEncoder().encode(JSON.stringify(message));
  const bytes = new Uint8Array(HEADER + json.length);
  new DataView(bytes.buffer).setUint32(1, json.length);
  bytes.set(json, HEADER);
  return bytes;
}

async function* messagesOf(response: Response): AsyncGenerator<Message> {
  let rest = new Uint8Array();
  for await (const chunk of chunksOf(response)) {
    const all = new Uint8Array(rest.length + chunk.length);
    all.set(rest);
    all.set(chunk, rest.length);
    for (rest = all; rest.length >= HEADER; ) {
      const end = HEADER + new DataView(rest.buffer, rest.byteOffset).getUint32(1);
      if (end > FRAME_MAX) throw new ApiError(502, "the sandbox's answer makes no sense");
      if (end > rest.length) break;
      yield JSON.parse(new TextDecoder().decode(rest.subarray(HEADER, end)));
      rest = rest.subarray(end);
    }
  }
}

export class Shell {
  private unsent = "";
  private isSending = false;

  constructor(
    private sandbox: string,
    readonly tag: string,
  ) {}

  private ask(method: string, more: object) {
    const body = { process: { tag: this.tag }, ...more };
    return call(`/process.Process/${method}`, { body, sandbox: this.sandbox });
  }

  /**
   * Yields "" once it is joined, and then its output until it ends. With a size it is started.
   * Throws an ApiError, with status 404 if there is no such shell.
   */
  async *join(signal: AbortSignal, size?: Size) {
    const process = { cmd: "/bin/sh", args: ["-c", LOGIN], envs: { TERM: "xterm-256color" } };
    const message = size
      ? { process, pty: { size }, tag: this.tag }
      : { process: { tag: this.tag } };
    const path = `/process.Process/${size ? "Start" : "Connect"}`;
    const response = await request(path, { body: frame(message), sandbox: this.sandbox, signal });
    const decoder = new TextDecoder();
    for await (const { event, error } of messagesOf(response)) {
      if (error) throw new ApiError(error.code === "not_found" ? 404 : 502, error.message);
      if (event?.end) return;
      if (event?.start) yield "";
      if (event?.data?.pty) {
        const bytes = Uint8Array.from(atob(event.data.pty), (c) => c.charCodeAt(0));
        yield decoder.decode(bytes, { stream: true });
      }
    }
    throw new ApiError(502, "the connection to the shell was lost");
  }

  /** One request at a time keeps the keys in order. Keys that cannot be sent now are dropped. */
  async type(text: string, onDropped: () => void) {
    this.unsent += text;
    if (this.isSending) return;
    this.isSending = true;
    while (this.unsent !== "") {
      const bytes = new TextEncoder().encode(this.unsent);
      this.unsent = "";
      const pty = btoa(Array.from(bytes, (byte) => String.fromCharCode(byte)).join(""));
      await this.ask("SendInput", { input: { pty } }).catch(onDropped);
    }
    this.isSending = false;
  }

  resize(size: Size) {
    return this.ask("Update", { pty: { size } }).catch(() => {});
  }

  kill() {
    return this.ask("SendSignal", { signal: "SIGNAL_SIGKILL" });
  }
}
