// What all of a sandbox's pages share: its name, its actions and its tabs.

import type { ComponentType } from "react";
import { call } from "../lib/api";
import { counted, sentence, titleOf } from "../lib/format";
import { LIVE, useGet } from "../lib/load";
import { Link, navigate, useTitle } from "../lib/router";
import type { Sandbox, Step } from "../lib/types";
import { Action, Await, Card, Empty, Guard, Note, Page, State, tell } from "../parts/basics";
import { ask, Tick } from "../parts/dialog";
import { Egress } from "./egress";
import { Files } from "./files";
import { Changes, gist, History } from "./history";
import { Overview } from "./overview";
import { Terminal } from "./terminal";

interface Tab {
  name: string;
  title: string;
  View: ComponentType<{ sandbox: Sandbox }>;
  needs?: "disk" | "guest";
}

const TABS: Tab[] = [
  { name: "", title: "Overview", View: Overview },
  { name: "history", title: "History", View: History, needs: "disk" },
  { name: "changes", title: "Changes", View: Changes, needs: "disk" },
  { name: "terminal", title: "Terminal", View: Terminal, needs: "guest" },
  { name: "files", title: "Files", View: Files, needs: "guest" },
  { name: "egress", title: "Egress", View: Egress },
];

const act = <T,>({ id }: Sandbox, verb: string, body = {}) =>
  call<T>(`/spaced/sandboxes/${id}/${verb}`, { body });

function branch(sandbox: Sandbox) {
  ask({
    title: `Branch ${titleOf(sandbox)}`,
    verb: "Branch",
    body: (
      <>
        <p>Each branch is a running copy, with the same memory, processes and files.</p>
        <label>
          Copies
          <input name="count" type="number" min={1} max={1000} defaultValue={1} required />
        </label>
        <Tick name="no_writes">Let only reads out, so that a trial changes nothing outside</Tick>
      </>
    ),
    async run(form) {
      const body = { count: Number(form.get("count")), no_writes: form.has("no_writes") };
      const made = await act<Sandbox[]>(sandbox, "branch", body);
      tell(`Made ${counted(made.length, "branch", "branches")}`);
      navigate(`/sandboxes/${made.length === 1 ? made[0]?.id : `${sandbox.id}/history`}`);
    },
  });
}

/** A branch's Changes are against the moment of branching, so they do not show what it replaces. */
function Replaced({ branch }: { branch: Sandbox }) {
  const source = useGet<Sandbox>(`/spaced/sandboxes/${branch.source}`).data;
  const steps = useGet<Step[]>(`/sandboxes/${branch.source}/history`).data ?? [];
  const since = steps.filter(({ time }) => Date.parse(time) > Date.parse(branch.created));
  const last = since[since.length - 1];
  return (
    <>
      <p>
        <b>{source ? titleOf(source) : branch.source}</b> takes on this branch's state, in place of
        all that it has done since the branching, and the branch ends. It is checkpointed first, so
        an undo there takes this back.
      </p>
      {last && (
        <Note tone="warn">
          <div>
            It has moved on. This replaces its work up to:
            <code className="block request">{gist(last)}</code>
          </div>
        </Note>
      )}
    </>
  );
}

function promote(sandbox: Sandbox) {
  ask({
    title: `Promote ${titleOf(sandbox)}?`,
    verb: "Promote",
    body: (
      <>
        <Replaced branch={sandbox} />
        <Tick name="cold">Take only the disk, which is what Changes shows, and boot from it</Tick>
      </>
    ),
    async run(form) {
      await call(`/sandboxes/${sandbox.id}/promote`, { body: { memory: !form.has("cold") } });
      tell("Promoted");
      navigate(`/sandboxes/${sandbox.source}/history`);
    },
  });
}

function restart(sandbox: Sandbox) {
  ask({
    title: `Restart ${titleOf(sandbox)}?`,
    verb: "Restart",
    isDangerous: true,
    body: (
      <p>It boots afresh from its disk. Its files stay, and its processes and memory are lost.</p>
    ),
    run: () => act(sandbox, "restart").then(() => tell("Restarted")),
  });
}

function destroy(sandbox: Sandbox) {
  ask({
    title: `Destroy ${titleOf(sandbox)}?`,
    verb: "Destroy",
    isDangerous: true,
    body: <p>Its files, processes and checkpoints go for good. This cannot be undone.</p>,
    async run() {
      await call(`/spaced/sandboxes/${sandbox.id}`, { method: "DELETE" });
      tell(`Destroyed ${titleOf(sandbox)}`);
      navigate("/sandboxes");
    },
  });
}

function Actions({ sandbox }: { sandbox: Sandbox }) {
  const isRunning = sandbox.state === "running";
  return (
    <div className="row">
      {sandbox.source && (
        <Action kind="primary" run={() => promote(sandbox)}>
          Promote
        </Action>
      )}
      {sandbox.state !== "starting" && (
        <Action run={() => act(sandbox, isRunning ? "pause" : "resume")}>
          {isRunning ? "Pause" : "Resume"}
        </Action>
      )}
      {sandbox.state !== "failed" && <Action run={() => branch(sandbox)}>Branch</Action>}
      <Action run={() => restart(sandbox)}>Restart</Action>
      <Action kind="wary" run={() => destroy(sandbox)}>
        Destroy
      </Action>
    </div>
  );
}

function Body({ sandbox, tab }: { sandbox: Sandbox; tab?: Tab }) {
  const { state } = sandbox;
  let lack = tab ? "" : "There is no such page";
  if (tab?.needs && state === "ended") lack = "This sandbox has ended";
  else if (tab?.needs === "guest" && state !== "running" && !sandbox.wakes) {
    lack = state === "starting" ? "This sandbox is starting" : "Resume this sandbox first";
  }
  if (tab && !lack) return <tab.View sandbox={sandbox} />;
  return (
    <Card>
      <Empty title={lack} />
    </Card>
  );
}

function Frame({ sandbox, name }: { sandbox: Sandbox; name: string }) {
  const tab = TABS.find((known) => known.name === name);
  const source = useGet<Sandbox>(sandbox.source && `/spaced/sandboxes/${sandbox.source}`).data;
  useTitle(`${titleOf(sandbox)} · ${tab?.title ?? "Not found"}`);
  return (
    <>
      <header className="head">
        <div className="row">
          <h1>{titleOf(sandbox)}</h1>
          <State is={sandbox.state} />
          {sandbox.source && (
            <Link className="chip accent" to={`/sandboxes/${sandbox.source}/history`}>
              branch of {source ? titleOf(source) : sandbox.source}
            </Link>
          )}
          {sandbox.no_writes && <span className="chip">only reads leave</span>}
        </div>
        {sandbox.state !== "ended" && <Actions sandbox={sandbox} />}
      </header>
      {sandbox.reason && (
        <Note tone={sandbox.state === "failed" ? "bad" : ""}>{sentence(sandbox.reason)}</Note>
      )}
      <nav className="tabs" aria-label="Sandbox">
        {TABS.map((each) => (
          <Link
            key={each.name}
            to={`/sandboxes/${sandbox.id}${each.name && `/${each.name}`}`}
            aria-current={each === tab ? "page" : undefined}
          >
            {each.title}
          </Link>
        ))}
      </nav>
      <Guard key={`${sandbox.id}/${name}`}>
        <Body sandbox={sandbox} tab={tab} />
      </Guard>
    </>
  );
}

export function SandboxPages({ word, tab = "" }: { word: string; tab?: string }) {
  const loaded = useGet<Sandbox>(`/spaced/sandboxes/${word}`, LIVE);
  if (loaded.error?.status === 404) {
    return (
      <Page title="Not found">
        <Card>
          <Empty title="There is no such sandbox">
            It may have ended some time ago, or be another client's.
          </Empty>
        </Card>
      </Page>
    );
  }
  return <Await of={loaded}>{(sandbox) => <Frame sandbox={sandbox} name={tab} />}</Await>;
}
