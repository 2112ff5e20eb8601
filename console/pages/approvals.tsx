import { useEffect, useState } from "react";
import { call } from "../lib/api";
import { oneLine } from "../lib/format";
import type { Loaded } from "../lib/load";
import { focusPage, Link } from "../lib/router";
import type { Approval } from "../lib/types";
import { Action, Ago, Await, Card, Empty, Page, Request, tell, useSession } from "../parts/basics";

const SETTLE = 700;

function Waiting({ request, place }: { request: Approval; place: number }) {
  const session = useSession();
  const name = request.name ?? request.sandbox;

  // A card that has just moved under the pointer must not take a click meant for another.
  const [settledAt, setSettledAt] = useState(-1);
  useEffect(() => {
    const timer = setTimeout(() => setSettledAt(place), SETTLE);
    return () => clearTimeout(timer);
  }, [place]);

  async function answer(verb: "approve" | "deny") {
    await call(`/approvals/${request.id}/${verb}`, { method: "POST" });
    tell(verb === "approve" ? "Approved" : "Denied");
    focusPage();
  }

  return (
    <article className="card approval">
      <Request to={request} />
      {request.refs?.map(({ ref, old, new: next }) => (
        <code key={ref} className="block">
          {oneLine(ref)} {old.slice(0, 8)} → {/^0+$/.test(next) ? "deleted" : next.slice(0, 8)}
        </code>
      ))}
      <div className="facts">
        {session.isRoot || request.client === session.client ? (
          <Link to={`/sandboxes/${request.sandbox}/history`}>{name}</Link>
        ) : (
          <span>{name}</span>
        )}
        <span>client {request.client}</span>
        <span>rule {request.rule}</span>
        <span>
          {request.protocol}, port {request.port}
        </span>
        <Ago time={request.created} />
      </div>
      {session.isRoot || session.approves.includes(request.client) ? (
        <fieldset className="row" disabled={settledAt !== place}>
          <Action kind="wary" run={() => answer("deny")}>
            Deny
          </Action>
          <Action kind="primary" run={() => answer("approve")}>
            Approve
          </Action>
        </fieldset>
      ) : (
        <p className="dim">Someone else must answer this.</p>
      )}
    </article>
  );
}

export function Approvals({ list }: { list: Loaded<Approval[]> }) {
  const count = list.data?.length ?? 0;
  return (
    <Page title={count > 0 ? `Approvals (${count})` : "Approvals"}>
      <Await of={list}>
        {(requests) =>
          count === 0 ? (
            <Card>
              <Empty title="Nothing is waiting">
                Requests that an ask rule holds back appear here.
              </Empty>
            </Card>
          ) : (
            [...requests]
              .sort((a, b) => a.created.localeCompare(b.created))
              .map((request, i) => <Waiting key={request.id} request={request} place={i} />)
          )
        }
      </Await>
    </Page>
  );
}
