import { useLayoutEffect, useRef, useState } from "react";
import { call } from "../lib/api";
import { counted, sentence, size, visible } from "../lib/format";
import { LIVE, useGet, useLoad } from "../lib/load";
import { Link, useAddress } from "../lib/router";
import type { Build, Status, Template } from "../lib/types";
import {
  Ago,
  Await,
  Card,
  Empty,
  Note,
  Page,
  Pager,
  pageWithin,
  State,
  Table,
} from "../parts/basics";

const PAGE = 50;
const LINES = 2000;

export function Pools({ templates }: { templates: Template[] }) {
  if (templates.length === 0) return <Empty title="No template is granted to you" />;
  return (
    <Table heads={["Template", "State", "Standbys", "-Pool"]}>
      {templates.map((template) => (
        <tr key={template.name}>
          <td className="grow">
            <b>{template.name}</b>
            {template.reason && <small className="block">{sentence(template.reason)}</small>}
          </td>
          <td>
            <State is={template.state} />
          </td>
          <td>
            {template.standbys} of {template.wanted}
          </td>
          <td className="wide dim">
            {template.pool} to {template.pool_max}
          </td>
        </tr>
      ))}
    </Table>
  );
}

function Builds({ builds }: { builds: Build[] }) {
  const { param, set } = useAddress();
  const page = pageWithin(param("page"), builds.length, PAGE);
  if (builds.length === 0) {
    return (
      <Empty title="No builds yet">
        <code>spacectl build -t NAME DIR</code> makes a template from a Dockerfile.
      </Empty>
    );
  }
  return (
    <>
      <Table heads={["Template", "State", "-Build", "-Client", "-Size", "Started"]}>
        {[...builds]
          .reverse()
          .slice(page * PAGE, (page + 1) * PAGE)
          .map((build) => (
            <tr key={build.id}>
              <td className="grow">
                <div className="row">
                  <Link className="name" to={`/templates/${build.name}:${build.id}`}>
                    {build.name}
                  </Link>
                  {build.tags.map((tag) => (
                    <span key={tag} className="chip">
                      {tag}
                    </span>
                  ))}
                </div>
              </td>
              <td>
                <State is={build.state} />
              </td>
              <td className="wide dim">
                <code>{build.id}</code>
              </td>
              <td className="wide">{build.client}</td>
              <td className="wide">{build.size > 0 ? size(build.size) : "–"}</td>
              <td className="dim">
                <Ago time={build.created} />
              </td>
            </tr>
          ))}
      </Table>
      <Pager page={page} size={PAGE} total={builds.length} go={(page) => set({ page })} />
    </>
  );
}

export function Templates() {
  const status = useGet<Status>("/spaced/status", LIVE);
  const builds = useGet<Build[]>("/spaced/builds", LIVE);
  return (
    <Page title="Templates">
      <Card title="From the config">
        <Await of={status}>{({ templates }) => <Pools templates={templates} />}</Await>
      </Card>
      <Card title="Builds">
        <Await of={builds}>{(all) => <Builds builds={all} />}</Await>
      </Card>
    </Page>
  );
}

type Logged = Build & { log: { text: string }[] };

/** It follows the end, unless the reader has scrolled away from there. */
function Log({ log, state }: Logged) {
  const element = useRef<HTMLPreElement>(null);
  const isAtEnd = useRef(true);
  const [shown, setShown] = useState(LINES);
  useLayoutEffect(() => {
    if (isAtEnd.current) element.current?.scrollTo(0, element.current.scrollHeight);
  });
  if (log.length === 0 && (state === "ready" || state === "failed")) {
    return (
      <Empty title="Its output is not kept">
        Only the newest builds have theirs, until spaced stops.
      </Empty>
    );
  }
  if (log.length === 0) return <Empty title="No output yet" />;
  return (
    <>
      {log.length > shown && (
        <button type="button" className="more" onClick={() => setShown(shown + 5 * LINES)}>
          Show more of {counted(log.length - shown, "earlier line")}
        </button>
      )}
      <pre
        ref={element}
        className="log"
        role="log"
        onScroll={({ currentTarget: pre }) => {
          isAtEnd.current = pre.scrollHeight - pre.scrollTop - pre.clientHeight < 20;
        }}
      >
        {visible(
          log
            .slice(-shown)
            .map(({ text }) => text)
            .join("\n"),
        )}
      </pre>
    </>
  );
}

export function BuildLog({ reference }: { reference: string }) {
  const loaded = useLoad<Logged>(
    reference,
    async (signal, last) => {
      if (last?.state === "ready" || last?.state === "failed") return last;
      for (let log = last?.log ?? []; ; ) {
        const part = await call<Logged>(`/spaced/builds/${reference}?after=${log.length}`, {
          signal,
        });
        if (part.log.length === 0) return { ...part, log };
        log = log.concat(part.log);
      }
    },
    1000,
  );
  return (
    <Page
      title={loaded.data?.name ?? "Build"}
      actions={loaded.data && <State is={loaded.data.state} />}
    >
      <Await of={loaded}>
        {(build) => (
          <>
            {build.reason && <Note tone="bad">{sentence(build.reason)}</Note>}
            <Card
              title={`Build ${build.id}`}
              actions={
                <small>
                  <Ago time={build.created} />
                </small>
              }
            >
              <Log {...build} />
            </Card>
          </>
        )}
      </Await>
    </Page>
  );
}
