import { useEffect } from "react";
import { call, withQuery } from "../lib/api";
import { oneLine, titleOf } from "../lib/format";
import { LIVE, useGet, useLoad } from "../lib/load";
import { Link, navigate, useAddress } from "../lib/router";
import type { Build, Sample, Sandbox, SandboxPage, Status } from "../lib/types";
import {
  Action,
  Ago,
  Await,
  Card,
  Choice,
  Empty,
  Note,
  Page,
  Pager,
  pageWithin,
  Search,
  State,
  Table,
  useSession,
} from "../parts/basics";
import { ask, Tick } from "../parts/dialog";
import { MEASURES, Plot } from "../parts/plot";

const PAGE = 25;
const STATES = ["running", "paused", "saved", "failed", "ended"];

function CreateForm() {
  const session = useSession();
  const status = useGet<Status>("/spaced/status");
  const builds = useGet<Build[]>("/spaced/builds").data ?? [];
  const built = builds
    .filter((build) => build.state === "ready" && build.client === session.client)
    .flatMap((build) => build.tags.map((tag) => `${build.name}:${tag}`));
  return (
    <>
      <label>
        Name
        <input name="name" placeholder="Optional" autoComplete="off" />
      </label>
      {status.data?.templates.length === 0 && built.length === 0 && (
        <Note tone="warn">This client is granted no template, so it cannot create a sandbox.</Note>
      )}
      <div className="pair">
        <Await of={status}>
          {({ templates }) => (
            <label>
              Template
              <select name="template" defaultValue="default">
                {[...templates.map(({ name }) => name), ...built].map((name) => (
                  <option key={name}>{name}</option>
                ))}
              </select>
            </label>
          )}
        </Await>
        <label>
          Destroy it
          <select name="ttl">
            <option value="">Never</option>
            <option value="3600">After an hour</option>
            <option value="86400">After a day</option>
            <option value="604800">After a week</option>
          </select>
        </label>
      </div>
      <label>
        Labels
        <textarea name="labels" rows={2} placeholder="key=value, one on each line" />
      </label>
      {session.groups.length > 0 && (
        <fieldset>
          <legend>Egress groups</legend>
          {session.groups.map((name) => (
            <Tick key={name} name="group" value={name} isOn={session.default_groups.includes(name)}>
              {name}
            </Tick>
          ))}
        </fieldset>
      )}
      <fieldset>
        <legend>Options</legend>
        <Tick name="history" isOn>
          Keep a history, so that each step can be undone
        </Tick>
        <Tick name="no_writes">Let only reads out, so that it changes nothing outside</Tick>
      </fieldset>
    </>
  );
}

function labelsOf(text: string) {
  const lines = text.split("\n").filter((line) => line.trim() !== "");
  return Object.fromEntries(
    lines.map((line) => {
      const [, key, value] = /^([^=]+?)\s*=\s*(.*)$/.exec(line.trim()) ?? [];
      if (!key) throw new Error(`A label is key=value, which "${line}" is not.`);
      return [key, value];
    }),
  );
}

function create() {
  ask({
    title: "New sandbox",
    body: <CreateForm />,
    verb: "Create",
    async run(form) {
      const body = {
        name: form.get("name"),
        template: form.get("template"),
        ttl: Number(form.get("ttl")) || null,
        labels: labelsOf(`${form.get("labels")}`),
        groups: form.getAll("group"),
        history: form.has("history"),
        no_writes: form.has("no_writes"),
      };
      navigate(`/sandboxes/${(await call<Sandbox>("/spaced/sandboxes", { body })).id}`);
    },
  });
}

export function Labels({ of }: { of: Sandbox }) {
  return (
    <>
      {Object.entries(of.labels).map(([key, value]) => (
        <span key={key} className="chip" title={oneLine(`${key}=${value}`)}>
          {oneLine(`${key}=${value}`)}
        </span>
      ))}
    </>
  );
}

/** One at a time, since a browser has few connections. One that fails has no plots. */
function useSamples(sandboxes: Sandbox[]) {
  const ids = sandboxes.filter(({ state }) => state === "running").map(({ id }) => id);
  const load = async (signal: AbortSignal) => {
    const found = new Map<string, Sample[]>();
    for (const id of ids) {
      const route = `/spaced/sandboxes/${id}/samples?last=30`;
      found.set(id, await call<Sample[]>(route, { signal }).catch(() => []));
    }
    return found;
  };
  return useLoad(ids.join(), load, 5000).data;
}

function Rows({ sandboxes }: { sandboxes: Sandbox[] }) {
  const { isRoot } = useSession();
  const samples = useSamples(sandboxes);
  const heads = ["Sandbox", "State", ...(isRoot ? ["-Client"] : []), "-Template"];
  return (
    <Table heads={[...heads, ...MEASURES.map(({ name }) => `-${name}`), "Created"]}>
      {sandboxes.map((sandbox) => {
        const own = samples?.get(sandbox.id) ?? [];
        const last = own[own.length - 1];
        return (
          <tr key={sandbox.id}>
            <td className="grow">
              <div className="row">
                <Link className="name" to={`/sandboxes/${sandbox.id}`}>
                  {titleOf(sandbox)}
                </Link>
                {sandbox.source && <span className="chip accent">branch</span>}
                <Labels of={sandbox} />
              </div>
            </td>
            <td>
              <State is={sandbox.state} />
            </td>
            {isRoot && <td className="wide">{sandbox.client}</td>}
            <td className="wide">{sandbox.template}</td>
            {MEASURES.map((measure) => (
              <td key={measure.name} className="wide">
                <div className="gauge">
                  {last && <Plot samples={own} measure={measure} isSmall />}
                  {last ? measure.show(measure.used(last)) : "–"}
                </div>
              </td>
            ))}
            <td className="dim">
              <Ago time={sandbox.created} />
            </td>
          </tr>
        );
      })}
    </Table>
  );
}

export function Sandboxes() {
  const { param, set } = useAddress();
  const [search, state] = [param("search"), param("state")];
  const page = Math.max(0, Number.parseInt(param("page"), 10) || 0);
  const route = withQuery("/spaced/sandboxes", { search, state, offset: page * PAGE, limit: PAGE });
  const list = useGet<SandboxPage>(route, LIVE);
  const within = list.data ? pageWithin(param("page"), list.data.total, PAGE) : page;
  useEffect(() => {
    if (within !== page) set({ page: within });
  });
  const button = (
    <Action kind="primary" run={create}>
      New sandbox
    </Action>
  );
  return (
    <Page title="Sandboxes" actions={button}>
      <Card>
        <div className="tools">
          <Search
            label="Name, id or label"
            value={search}
            set={(search) => set({ search, page: 0 })}
          />
          <Choice
            label="State"
            value={state}
            options={[["", "Any state"], ...STATES.map((s): [string, string] => [s, s])]}
            set={(state) => set({ state, page: 0 })}
          />
        </div>
        <Await of={list}>
          {({ total, sandboxes }) => (
            <>
              {sandboxes.length > 0 && <Rows sandboxes={sandboxes} />}
              {total === 0 && (search || state) && <Empty title="No sandbox matches" />}
              {total === 0 && !search && !state && (
                <Empty title="No sandboxes yet">
                  Those that your agents create will appear here.
                </Empty>
              )}
              <Pager page={page} size={PAGE} total={total} go={(page) => set({ page })} />
            </>
          )}
        </Await>
      </Card>
    </Page>
  );
}
