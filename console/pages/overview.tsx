import { type FormEvent, useState } from "react";
import { call, readText } from "../lib/api";
import { counted, size } from "../lib/format";
import { useGet, useLoad } from "../lib/load";
import type { Sample, Sandbox, Status } from "../lib/types";
import { Action, Ago, Await, Card, Copy, Empty, tell } from "../parts/basics";
import { ask } from "../parts/dialog";
import { MEASURES, Plot } from "../parts/plot";
import { Labels } from "./sandboxes";

// The guest's agent has the first, and E2B's SDKs the others.
const OWN_PORTS = [1019, 49983, 49999];

function Usage({ sandbox }: { sandbox: Sandbox }) {
  const samples = useGet<Sample[]>(`/spaced/sandboxes/${sandbox.id}/samples`, 5000).data ?? [];
  const last = samples[samples.length - 1];
  return (
    <div className="columns">
      {MEASURES.map((measure) => (
        <Card
          key={measure.name}
          title={measure.name}
          actions={last && sandbox.state === "running" && measure.show(measure.used(last))}
        >
          {last ? (
            <Plot samples={samples} measure={measure} />
          ) : (
            <div className="plot dim">No samples yet</div>
          )}
        </Card>
      ))}
    </div>
  );
}

/** The guest's own word, read as a file so that it is no step of its history. */
async function listening(sandbox: string, signal: AbortSignal) {
  const read = (name: string) =>
    readText(`/files?path=/proc/net/${name}`, 1 << 20, { sandbox, signal });
  const tables = (await read("tcp")).text + (await read("tcp6").catch(() => ({ text: "" }))).text;
  const found = [...tables.matchAll(/:([0-9A-F]{4}) 0+:0000 0A /g)];
  return found.map(([, hex = ""]) => Number.parseInt(hex, 16));
}

function Port({ sandbox, port, api }: { sandbox: Sandbox; port: number; api: Status["api"] }) {
  const [url, setUrl] = useState("");
  const route = `/spaced/sandboxes/${sandbox.id}/url`;

  async function share() {
    const { token } = await call<{ token: string | null }>(route, { body: { port } });
    const query = token ? `?spaced_token=${token}` : "";
    setUrl(`${api.scheme}://${port}-${sandbox.id}.${api.domain}/${query}`);
  }

  function revoke() {
    ask({
      title: `Revoke the link to port ${port}?`,
      verb: "Revoke",
      isDangerous: true,
      body: <p>It stops working for everyone who has it. You can then make another.</p>,
      async run() {
        await call(route, { body: { port, revoke: true } });
        setUrl("");
        tell("Revoked");
      },
    });
  }

  return (
    <li>
      <code>{port}</code>
      <div className="row">
        {url ? (
          <>
            <a className="button primary" href={url} target="_blank" rel="noopener noreferrer">
              Open
            </a>
            <Copy text={url} />
          </>
        ) : (
          <Action run={share}>Get link</Action>
        )}
        <Action run={revoke}>Revoke</Action>
      </div>
    </li>
  );
}

function Ports({ sandbox }: { sandbox: Sandbox }) {
  const status = useGet<Status>("/spaced/status");
  const key = sandbox.state === "running" ? sandbox.id : null;
  const found = useLoad(key, (signal) => listening(sandbox.id, signal));
  const [added, setAdded] = useState<number[]>([]);
  const servers = (found.data ?? []).filter((port) => !OWN_PORTS.includes(port)).slice(0, 64);
  const ports = [...new Set([...added, ...servers])].sort((a, b) => a - b);

  function add(event: FormEvent<HTMLFormElement>) {
    event.preventDefault();
    setAdded([...added, Number(new FormData(event.currentTarget).get("port"))]);
    event.currentTarget.reset();
  }

  return (
    <Card title="Ports" actions={key && <Action run={found.reload}>Refresh</Action>}>
      <Await of={status}>
        {({ api }) =>
          !api.domain ? (
            <Empty title="Ports have no addresses">Give api a domain in spaced.yaml.</Empty>
          ) : (
            <>
              {key && (
                <Await of={found}>
                  {() =>
                    ports.length === 0 && (
                      <Empty title="Nothing was listening">Refresh looks again.</Empty>
                    )
                  }
                </Await>
              )}
              <ul className="items">
                {ports.map((port) => (
                  <Port key={port} {...{ sandbox, port, api }} />
                ))}
              </ul>
              <form className="tools" onSubmit={add}>
                <input
                  name="port"
                  type="number"
                  min={1}
                  max={65535}
                  placeholder="Another port"
                  aria-label="Another port"
                  required
                />
                <button type="submit" className="button">
                  Add
                </button>
              </form>
            </>
          )
        }
      </Await>
    </Card>
  );
}

export function Overview({ sandbox }: { sandbox: Sandbox }) {
  const hasEnded = sandbox.state === "ended";
  return (
    <>
      {!hasEnded && <Usage sandbox={sandbox} />}
      <div className="columns">
        <Card title="Details">
          <dl>
            <dt>Id</dt>
            <dd>
              <code>{sandbox.id}</code>
            </dd>
            <dt>Client</dt>
            <dd>{sandbox.client}</dd>
            <dt>Template</dt>
            <dd>{sandbox.template}</dd>
            <dt>Machine</dt>
            <dd>
              {counted(sandbox.cpus, "processor")}, {size(sandbox.memory)} of memory,{" "}
              {size(sandbox.disk)} of disk
            </dd>
            <dt>Node</dt>
            <dd>{sandbox.node}</dd>
            <dt>Egress groups</dt>
            <dd>{sandbox.groups.join(", ") || "None, so it reaches nothing"}</dd>
            <dt>Created</dt>
            <dd>
              <Ago time={sandbox.created} />
            </dd>
            <dt>Expires</dt>
            <dd>{sandbox.expires ? <Ago time={sandbox.expires} /> : "Never"}</dd>
            <dt>Labels</dt>
            <dd className="row">
              {Object.keys(sandbox.labels).length > 0 ? <Labels of={sandbox} /> : "None"}
            </dd>
          </dl>
        </Card>
        {!hasEnded && <Ports sandbox={sandbox} />}
      </div>
    </>
  );
}
