import { Component, createContext, type ReactNode, useContext, useEffect, useState } from "react";
import { messageOf } from "../lib/api";
import { oneLine, placeOf, relative, sentence, verbOf } from "../lib/format";
import { type Loaded, refresh } from "../lib/load";
import { useTitle } from "../lib/router";
import { Store, useStore } from "../lib/store";
import type { Session, Target } from "../lib/types";

export const SessionContext = createContext({} as Session);

export function useSession() {
  const session = useContext(SessionContext);
  return { ...session, isRoot: session.client === "root" };
}

const toast = new Store<{ text: string; isError: boolean } | null>(null);
export const tell = (text: string, isError = false) => toast.set({ text, isError });

export function Toast() {
  const shown = useStore(toast);
  useEffect(() => {
    const timer = shown?.isError ? 0 : setTimeout(() => toast.set(null), 5000);
    return () => clearTimeout(timer);
  }, [shown]);
  return (
    <div role="status">
      {shown && (
        <div className={shown.isError ? "toast bad" : "toast"}>
          <span>{sentence(shown.text)}</span>
          <button type="button" aria-label="Dismiss" onClick={() => toast.set(null)}>
            ×
          </button>
        </div>
      )}
    </div>
  );
}

/** A button that is busy until its work is done, and says why that failed. */
export function Action(props: { run(): unknown; kind?: string; children: ReactNode }) {
  const [isBusy, setBusy] = useState(false);
  async function click() {
    if (isBusy) return;
    setBusy(true);
    try {
      await props.run();
    } catch (error) {
      tell(messageOf(error), true);
    }
    setBusy(false);
    refresh();
  }
  return (
    <button
      type="button"
      className={`button ${props.kind ?? ""}`}
      aria-busy={isBusy}
      onClick={click}
    >
      {props.children}
    </button>
  );
}

export function Page(props: { title: string; actions?: ReactNode; children: ReactNode }) {
  useTitle(props.title);
  return (
    <>
      <header className="head">
        <h1>{props.title}</h1>
        <div className="row">{props.actions}</div>
      </header>
      {props.children}
    </>
  );
}

export function Card(props: { title?: ReactNode; actions?: ReactNode; children: ReactNode }) {
  return (
    <section className="card">
      {props.title && (
        <header>
          <h2>{props.title}</h2>
          <div className="row">{props.actions}</div>
        </header>
      )}
      {props.children}
    </section>
  );
}

export function Empty({ title, children }: { title: string; children?: ReactNode }) {
  return (
    <div className="empty">
      <strong>{title}</strong>
      {children && <div>{children}</div>}
    </div>
  );
}

export function Note({ tone = "", children }: { tone?: string; children: ReactNode }) {
  return (
    <div className={`note ${tone}`} role={tone === "bad" ? "alert" : undefined}>
      {children}
    </div>
  );
}

/** What has been loaded, or that it is loading, or why it could not be. */
export function Await<T>(props: { of: Loaded<T>; doing?: string; children(data: T): ReactNode }) {
  const { data, error, reload } = props.of;
  return (
    <>
      {error && (
        <Note tone="bad">
          <span>{sentence(error.message)}</span>
          <Action run={reload}>Try again</Action>
        </Note>
      )}
      {data !== undefined && props.children(data)}
      {data === undefined && !error && <div className="loading">{props.doing ?? "Loading"}…</div>}
    </>
  );
}

/** Without this, an answer that a page cannot draw would take the whole console with it. */
export class Guard extends Component<{ children: ReactNode }, { error?: string }> {
  state: { error?: string } = {};

  static getDerivedStateFromError = (error: unknown) => ({ error: messageOf(error) });

  render() {
    if (this.state.error === undefined) return this.props.children;
    return (
      <Note tone="bad">
        <span>This cannot be shown: {oneLine(this.state.error)}</span>
        <Action run={() => this.setState({ error: undefined })}>Try again</Action>
      </Note>
    );
  }
}

const TONES: Record<string, string[]> = {
  good: ["running", "ready", "ok", "allowed", "up", "added"],
  bad: ["failed", "fail", "denied", "down", "removed"],
  warn: ["paused", "warn", "draining", "changed"],
  busy: ["starting", "building", "waiting"],
};

export function State({ is }: { is: string }) {
  const tone = Object.keys(TONES).find((name) => TONES[name]?.includes(is));
  return <span className={`state ${tone ?? ""}`}>{is}</span>;
}

export function Ago({ time }: { time: string }) {
  return (
    <time dateTime={time} title={new Date(time).toLocaleString()}>
      {relative(time)}
    </time>
  );
}

export function Request({ to }: { to: Target }) {
  return (
    <code className="request">
      <b>{verbOf(to)}</b> {placeOf(to)}
    </code>
  );
}

export function Table({ heads, children }: { heads: string[]; children: ReactNode }) {
  // A head that starts with "-" is of a column that narrow screens leave out.
  return (
    <div className="scroll">
      <table>
        <thead>
          <tr>
            {heads.map((head) => (
              <th key={head} className={head.startsWith("-") ? "wide" : ""}>
                {head.replace(/^-/, "")}
              </th>
            ))}
          </tr>
        </thead>
        <tbody>{children}</tbody>
      </table>
    </div>
  );
}

/** A page's number from an address, kept within a list of that length. */
export function pageWithin(text: string, total: number, size: number) {
  return Math.max(0, Math.min(Number.parseInt(text, 10) || 0, Math.ceil(total / size) - 1));
}

export function Pager(props: {
  page: number;
  size: number;
  total: number;
  go(page: number): void;
}) {
  const { page, size, total, go } = props;
  const last = Math.min(total, (page + 1) * size);
  if (total <= size && page === 0) return null;
  return (
    <footer className="pager">
      <span>
        {Math.min(page * size + 1, last).toLocaleString()}–{last.toLocaleString()} of{" "}
        {total.toLocaleString()}
      </span>
      <button type="button" className="button" disabled={page === 0} onClick={() => go(page - 1)}>
        Previous
      </button>
      <button
        type="button"
        className="button"
        disabled={last >= total}
        onClick={() => go(page + 1)}
      >
        Next
      </button>
    </footer>
  );
}

/** A search field that reports its text once typing pauses. The key "/" leads to it. */
export function Search(props: { label: string; value: string; set(text: string): void }) {
  const { label, value, set } = props;
  const [draft, setDraft] = useState<string | null>(null);
  const [latest] = useState({ set });
  latest.set = set;
  useEffect(() => {
    if (draft === null) return;
    const timer = setTimeout(() => {
      latest.set(draft);
      setDraft(null);
    }, 250);
    return () => clearTimeout(timer);
  }, [draft, latest]);
  return (
    <input
      type="search"
      aria-label={`Search: ${label}`}
      placeholder={label}
      maxLength={200}
      value={draft ?? value}
      onChange={(event) => setDraft(event.target.value)}
    />
  );
}

export function Choice(props: {
  label: string;
  value: string;
  options: [value: string, text: string][];
  set(value: string): void;
}) {
  const { label, value, options, set } = props;
  const isListed = options.some(([known]) => known === value);
  return (
    <select aria-label={label} value={value} onChange={(event) => set(event.target.value)}>
      {[...options, ...(isListed ? [] : [[value, value]])].map(([known, text]) => (
        <option key={known} value={known}>
          {text}
        </option>
      ))}
    </select>
  );
}

export function Copy({ text }: { text: string }) {
  return (
    <Action run={() => navigator.clipboard.writeText(text).then(() => tell("Copied"))}>Copy</Action>
  );
}
