import { type Emulator, openEmulator } from "emulator";
import { useEffect, useMemo, useRef, useState } from "react";
import { ApiError, messageOf } from "../lib/api";
import { sentence } from "../lib/format";
import { Shell } from "../lib/shell";
import type { Sandbox } from "../lib/types";
import { Action, Card, Empty, tell } from "../parts/basics";

const RETRY = 1500;
const REDRAW = 300;
const JOINED = "\r\n\x1b[2m[joined again, perhaps with output missing; Ctrl+L redraws]\x1b[0m\r\n";
const PACE = 1000; // characters a millisecond, so that a flood waits in the guest and not here
const OPTIONS = {
  fontFamily: '"JetBrains Mono", Menlo, Consolas, "DejaVu Sans Mono", monospace',
  fontSize: 13,
  scrollback: 5000,
  theme: { background: "#12151c", foreground: "#dde2ec", cursor: "#dde2ec" },
};

const sizeOf = ({ terminal }: Emulator) => ({ rows: terminal.rows, cols: terminal.cols });
const sleep = (ms: number) => new Promise((resolve) => setTimeout(resolve, ms));

/** The latest shell's screen is kept, so that a visit to another page loses no scrollback. */
let kept: { tag: string; element: HTMLElement; emulator: Emulator } | undefined;

function attach(shell: Shell, host: HTMLElement) {
  if (kept?.tag !== shell.tag) {
    kept?.emulator.terminal.dispose();
    const element = host.appendChild(document.createElement("div"));
    const warn = () => tell("Some keys did not reach the shell", true);
    const emulator = openEmulator(element, OPTIONS, (text) => shell.type(text, warn));
    emulator.terminal.attachCustomKeyEventHandler(
      (event) => !(event.shiftKey && event.key === "Tab"),
    );
    kept = { tag: shell.tag, element, emulator };
  }
  host.append(kept.element);
  return kept.emulator;
}

/** A change of size makes a shell draw its prompt again, with any half-typed line. */
async function redraw(shell: Shell, emulator: Emulator) {
  const { rows, cols } = sizeOf(emulator);
  emulator.terminal.write(JOINED);
  await shell.resize({ rows, cols: cols + 1 });
  await sleep(REDRAW);
  await shell.resize(sizeOf(emulator));
}

/** Show the shell until it ends, joining it again whenever the connection is lost. */
async function follow(
  shell: Shell,
  emulator: Emulator,
  isNew: boolean,
  signal: AbortSignal,
  report: (state: string) => void,
) {
  for (let starts = isNew; !signal.aborted; starts = false) {
    let hasJoined = false;
    try {
      for await (const text of shell.join(signal, starts ? sizeOf(emulator) : undefined)) {
        emulator.terminal.write(text);
        if (text.length > PACE / 2) await sleep(text.length / PACE);
        if (text !== "") continue;
        hasJoined = true;
        report("");
        if (starts) shell.resize(sizeOf(emulator));
        else redraw(shell, emulator);
      }
      return "The shell has ended.";
    } catch (error) {
      const status = error instanceof ApiError ? error.status : 0;
      if (starts && !hasJoined && status !== 0) return messageOf(error);
      if (status === 404) return "The shell has ended.";
      report(`${sentence(messageOf(error))}. Reconnecting…`);
      await sleep(RETRY);
    }
  }
  return "";
}

function Screen(props: { shell: Shell; isNew: boolean; onEnd(why: string): void }) {
  const { shell, isNew } = props;
  const element = useRef<HTMLDivElement>(null);
  const [state, setState] = useState("Connecting…");
  const onEnd = useRef(props.onEnd);

  useEffect(() => {
    const host = element.current as HTMLElement;
    const stop = new AbortController();
    const emulator = attach(shell, host);
    const observer = new ResizeObserver(() => {
      const { rows, cols } = sizeOf(emulator);
      emulator.fit();
      const size = sizeOf(emulator);
      if (size.rows !== rows || size.cols !== cols) shell.resize(size);
    });
    emulator.fit();
    emulator.terminal.focus();
    observer.observe(host);
    follow(shell, emulator, isNew, stop.signal, setState).then((why) => {
      if (!stop.signal.aborted) onEnd.current(why);
    });
    return () => {
      stop.abort();
      observer.disconnect();
    };
  }, [shell, isNew]);

  return (
    <Card
      title="Shell"
      actions={
        <>
          <small role="status">{state || "Shift+Tab leaves the terminal"}</small>
          <Action run={() => shell.kill()}>End shell</Action>
        </>
      }
    >
      <div className="screen" ref={element} />
    </Card>
  );
}

export function Terminal({ sandbox }: { sandbox: Sandbox }) {
  const stored = `spaced.shell.${sandbox.id}`;
  const [{ tag, isNew, why }, setState] = useState({
    tag: sessionStorage.getItem(stored),
    isNew: false,
    why: "",
  });
  const shell = useMemo(() => tag && new Shell(sandbox.id, tag), [sandbox.id, tag]);

  function start() {
    const tag = `console-${crypto.getRandomValues(new Uint32Array(2)).join("")}`;
    sessionStorage.setItem(stored, tag);
    setState({ tag, isNew: true, why: "" });
  }

  function end(why: string) {
    sessionStorage.removeItem(stored);
    setState({ tag: null, isNew: false, why });
  }

  if (shell) return <Screen shell={shell} isNew={isNew} onEnd={end} />;
  return (
    <Card>
      <Empty title={sentence(why) || "No shell is open"}>
        {sandbox.history && <p>Opening one is a step, so all that you do in it can be undone.</p>}
        <Action kind="primary" run={start}>
          Open a shell
        </Action>
      </Empty>
    </Card>
  );
}
