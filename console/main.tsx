import { type ReactNode, useEffect, useState } from "react";
import { createRoot } from "react-dom/client";
import { call, connected, messageOf, notice, SESSION, setToken, signIn, token } from "./lib/api";
import { LIVE, useGet } from "./lib/load";
import { Link, useAddress } from "./lib/router";
import { useStore } from "./lib/store";
import type { Approval, Session } from "./lib/types";
import { Approvals } from "./pages/approvals";
import { Audit } from "./pages/audit";
import { Host } from "./pages/host";
import { SandboxPages } from "./pages/sandbox";
import { Sandboxes } from "./pages/sandboxes";
import { SignIn } from "./pages/sign-in";
import { BuildLog, Templates } from "./pages/templates";
import {
  Action,
  Ago,
  Await,
  Empty,
  Guard,
  Page,
  SessionContext,
  Toast,
  tell,
} from "./parts/basics";
import { Dialogs } from "./parts/dialog";
import "./style.css";

const THEME = "spaced.theme";
const root = document.documentElement;
const system = matchMedia("(prefers-color-scheme: dark)");

function applyTheme() {
  root.dataset.theme = localStorage.getItem(THEME) ?? (system.matches ? "dark" : "light");
}

/** To pick the system's own theme is to follow the system again. */
function switchTheme() {
  const isDark = root.dataset.theme !== "dark";
  if (isDark === system.matches) localStorage.removeItem(THEME);
  else localStorage.setItem(THEME, isDark ? "dark" : "light");
  applyTheme();
}

async function signOut() {
  await call(SESSION, { method: "DELETE" });
  setToken(null, "You have signed out.");
}

function Console({ session }: { session: Session }) {
  const [section = "sandboxes", word, tab] = useAddress().words;
  const approvals = useGet<Approval[]>("/approvals", LIVE, true);
  const waiting = approvals.data?.length ?? 0;
  const pages: [name: string, title: string, page: ReactNode][] = [
    [
      "sandboxes",
      "Sandboxes",
      word ? <SandboxPages key={word} word={word} tab={tab} /> : <Sandboxes />,
    ],
    ["approvals", "Approvals", <Approvals key="approvals" list={approvals} />],
    ["templates", "Templates", word ? <BuildLog key={word} reference={word} /> : <Templates />],
    ["audit", "Audit log", <Audit key="audit" />],
  ];
  if (session.client === "root") pages.push(["host", "Host", <Host key="host" />]);

  return (
    <SessionContext.Provider value={session}>
      <button
        type="button"
        className="skip button"
        onClick={() => document.querySelector("main")?.focus()}
      >
        Skip to the page
      </button>
      <header className="bar">
        <Link className="brand" to="/">
          <img src="/ui/icon.svg" alt="" /> spaced
        </Link>
        <nav aria-label="Sections">
          {pages.map(([name, title]) => (
            <Link key={name} to={`/${name}`} aria-current={name === section ? "page" : undefined}>
              {title}
              {name === "approvals" && waiting > 0 && <span className="count">{waiting}</span>}
            </Link>
          ))}
        </nav>
        <div className="row">
          <span className="who">
            <b>{session.client}</b>
            <small className="wide">
              session ends <Ago time={session.expires} />
            </small>
          </span>
          <button
            type="button"
            className="button quiet"
            aria-label="Switch theme"
            onClick={switchTheme}
          >
            ◐
          </button>
          <Action kind="quiet" run={signOut}>
            Sign out
          </Action>
        </div>
      </header>
      <main tabIndex={-1}>
        <Guard key={`${section}/${word}`}>
          {pages.find(([name]) => name === section)?.[2] ?? (
            <Page title="Not found">
              <Empty title="There is no such page">
                <Link to="/">Go to the sandboxes</Link>
              </Empty>
            </Page>
          )}
        </Guard>
      </main>
      <Dialogs />
    </SessionContext.Provider>
  );
}

function SignedIn() {
  const session = useGet<Session>(SESSION, 30_000);
  if (session.data) return <Console session={session.data} />;
  return <Await of={session}>{() => null}</Await>;
}

/** A link's token leaves the address, and so the browser's history, before it is used. */
function takeLink() {
  const link = /^#link=(.+)$/.exec(location.hash)?.[1] ?? null;
  if (link) history.replaceState(null, "", location.pathname + location.search);
  return link;
}

/** One who is signed in already stays so, and must not take the old session for the new one. */
async function enter(link: string) {
  try {
    if (!/^[0-9a-f]{32}$/.test(link)) throw new Error("that link is not whole; copy all of it");
    await signIn({ "X-Session": link });
  } catch (error) {
    if (token.value) tell(`${messageOf(error)}. Your earlier session goes on.`, true);
    else notice.set(messageOf(error));
  }
}

function App() {
  const [link, setLink] = useState(takeLink);
  const current = useStore(token);
  const isConnected = useStore(connected);

  useEffect(() => addEventListener("hashchange", () => setLink(takeLink())), []);
  useEffect(() => {
    if (link) enter(link).finally(() => setLink(null));
  }, [link]);

  return (
    <>
      {!isConnected && current && (
        <div className="offline" role="alert">
          spaced cannot be reached. Reconnecting…
        </div>
      )}
      {link && <div className="loading">Signing in…</div>}
      {!link && (current ? <SignedIn key={current} /> : <SignIn />)}
      <Toast />
    </>
  );
}

addEventListener("keydown", (event) => {
  const search = document.querySelector<HTMLElement>("input[type=search]");
  if (event.key !== "/" || !search || document.activeElement?.matches("input, textarea")) return;
  event.preventDefault();
  search.focus();
});
system.addEventListener("change", applyTheme);
applyTheme();
createRoot(document.getElementById("root") as HTMLElement).render(<App />);
