import { useState } from "react";
import { clock, oneLine, placeOf, verbOf, visible } from "../lib/format";
import { Link, useAddress } from "../lib/router";
import type { AuditEvent } from "../lib/types";
import { Await, Card, Choice, Empty, Page, Search, Table } from "../parts/basics";
import { Older, useEvents } from "../parts/events";

const KINDS =
  "egress exec file cp approval refuse fail create destroy undo promote build sign-in reload";
const COMMON = "v seq time event sandbox client uid prev hash reason".split(" ");

function summaryOf(event: AuditEvent) {
  const others = Object.entries(event)
    .filter(([key, value]) => !COMMON.includes(key) && value !== null && typeof value !== "object")
    .map(([key, value]) => `${key}=${value}`);
  const request = [event.verdict, verbOf(event), placeOf(event)];
  const words = event.argv ?? (event.host ? request : others);
  return oneLine([words.filter(Boolean).join(" "), event.reason].filter(Boolean).join(": "));
}

function Row({ event }: { event: AuditEvent }) {
  const [isOpen, setOpen] = useState(false);
  const isBad = event.verdict === "deny" || ["refuse", "fail"].includes(event.event);
  return (
    <tr>
      <td className="dim" title={new Date(event.time).toLocaleString()}>
        <span className="wide">
          {new Date(event.time).toLocaleDateString([], { month: "short", day: "numeric" })}{" "}
        </span>
        {clock(event.time)}
      </td>
      <td className={isBad ? "failure" : ""}>{event.event}</td>
      <td className="wide">
        {event.sandbox && (
          <Link to={`/sandboxes/${event.sandbox}`}>
            <code>{event.sandbox}</code>
          </Link>
        )}
      </td>
      <td className="wide">{event.client}</td>
      <td className="grow">
        <button
          type="button"
          className="summary"
          aria-expanded={isOpen}
          onClick={() => setOpen(!isOpen)}
        >
          <code>{summaryOf(event) || "…"}</code>
        </button>
        {isOpen && <pre className="command tall">{visible(JSON.stringify(event, null, 2))}</pre>}
      </td>
    </tr>
  );
}

export function Audit() {
  const { param, set } = useAddress();
  const [search, event, before] = [param("search"), param("event"), param("before")];
  const sandbox = param("sandbox");
  const list = useEvents({ search, sandbox, event, before }, 5000);
  const kinds = KINDS.split(" ").map((kind): [string, string] => [kind, kind]);
  return (
    <Page title="Audit log">
      <Card>
        <div className="tools">
          <Search
            label="Command, host or path"
            value={search}
            set={(search) => set({ search, before: "" })}
          />
          <Search
            label="Sandbox's name or id"
            value={sandbox}
            set={(sandbox) => set({ sandbox, before: "" })}
          />
          <Choice
            label="Event"
            value={event}
            options={[["", "Any event"], ...kinds]}
            set={(event) => set({ event, before: "" })}
          />
        </div>
        <Await of={list} doing="Searching">
          {(events) => (
            <>
              {events.length === 0 ? (
                <Empty title="Nothing matches">
                  Files that were rotated away are not searched.
                </Empty>
              ) : (
                <Table heads={["Time", "Event", "-Sandbox", "-Client", "Details"]}>
                  {events.map((each) => (
                    <Row key={each.seq} event={each} />
                  ))}
                </Table>
              )}
              <Older events={events} />
            </>
          )}
        </Await>
      </Card>
    </Page>
  );
}
