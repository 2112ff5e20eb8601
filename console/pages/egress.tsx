import { clock, counted, oneLine, visible } from "../lib/format";
import { LIVE, useGet } from "../lib/load";
import { Link, useAddress } from "../lib/router";
import type { Approval, AuditEvent, Sandbox } from "../lib/types";
import {
  Action,
  Await,
  Card,
  Choice,
  Copy,
  Empty,
  Note,
  Request,
  Search,
  State,
  Table,
} from "../parts/basics";
import { Older, useEvents } from "../parts/events";

/** An allowed lookup says nothing that its request does not. The audit log's page has them. */
const isTelling = (event: AuditEvent) => event.protocol !== "dns" || event.verdict === "deny";

function Decision({ event }: { event: AuditEvent }) {
  const isDenied = event.verdict === "deny";
  const facts = [
    event.reason !== "a rule allows it" && event.reason,
    event.rule && `rule ${event.rule}`,
    event.credential && `credential ${event.credential}`,
    event.count && `${event.count} times`,
  ];
  return (
    <tr>
      <td className="wide dim">{clock(event.time)}</td>
      <td>
        <State is={isDenied ? "denied" : "allowed"} />
      </td>
      <td className="grow">
        <Request to={{ ...event, host: event.host ?? event.address }} />
        <small className="block">{oneLine(facts.filter(Boolean).join(" · "))}</small>
      </td>
    </tr>
  );
}

function Suggestion({ sandbox }: { sandbox: Sandbox }) {
  const loaded = useGet<{ yaml: string; rules: number; omitted: number }>(
    `/spaced/sandboxes/${sandbox.id}/suggest`,
  );
  const actions = (
    <>
      <Action run={loaded.reload}>Refresh</Action>
      {loaded.data && loaded.data.rules > 0 && <Copy text={loaded.data.yaml} />}
    </>
  );
  return (
    <Card title="Suggested rules" actions={actions}>
      <Await of={loaded}>
        {({ yaml, rules, omitted }) =>
          rules === 0 ? (
            <Empty title="Nothing to suggest" />
          ) : (
            <div className="padded stack">
              <p className="dim">
                The narrowest rules for what it asked for. The guest chose these hosts, so read them
                before you paste them beneath <code>groups</code> in spaced.yaml.
              </p>
              <pre className="command tall">{visible(yaml)}</pre>
              {omitted > 0 && (
                <small>No rule could allow {counted(omitted, "line")} of the log.</small>
              )}
            </div>
          )
        }
      </Await>
    </Card>
  );
}

/** The log has a request only once it is decided on. */
function Held({ sandbox }: { sandbox: Sandbox }) {
  const all = useGet<Approval[]>("/approvals", LIVE).data ?? [];
  const count = all.filter((request) => request.sandbox === sandbox.id).length;
  if (count === 0) return null;
  return (
    <Note tone="warn">
      <Link to="/approvals">{counted(count, "request waits", "requests wait")} for approval</Link>
    </Note>
  );
}

export function Egress({ sandbox }: { sandbox: Sandbox }) {
  const { param, set } = useAddress();
  const [search, denied, before] = [param("search"), param("denied"), param("before")];
  const list = useEvents({ sandbox: sandbox.id, event: "egress", search, denied, before });
  return (
    <div className="columns uneven">
      <Card>
        <div className="tools">
          <Search
            label="Host or path"
            value={search}
            set={(search) => set({ search, before: "" })}
          />
          <Choice
            label="Verdict"
            value={denied}
            options={[
              ["", "All requests"],
              ["true", "Only denied"],
            ]}
            set={(denied) => set({ denied, before: "" })}
          />
        </div>
        <Held sandbox={sandbox} />
        <Await of={list}>
          {(events) => (
            <>
              {!events.some(isTelling) ? (
                <Empty title={events.length > 0 ? "Only lookups here" : "No requests"}>
                  Requests appear as the gateway decides on them.
                </Empty>
              ) : (
                <Table heads={["-Time", "Verdict", "Request"]}>
                  {events.filter(isTelling).map((event) => (
                    <Decision key={event.seq} event={event} />
                  ))}
                </Table>
              )}
              <Older events={events} />
            </>
          )}
        </Await>
      </Card>
      <Suggestion sandbox={sandbox} />
    </div>
  );
}
