import { Fragment } from "react";
import { call, download, readText, withQuery } from "../lib/api";
import { oneLine, size, visible } from "../lib/format";
import { useLoad } from "../lib/load";
import { Link, useAddress } from "../lib/router";
import type { Sandbox } from "../lib/types";
import { Action, Ago, Await, Card, Empty, Note, Pager, pageWithin, Table } from "../parts/basics";

const PAGE = 100;
const PREVIEW_MAX = 256 << 10;

interface Entry {
  name: string;
  type: string;
  size: string;
  permissions: string;
  owner: string;
  modifiedTime: string;
  symlinkTarget?: string;
}

const isFolder = (entry: Entry) => entry.type === "FILE_TYPE_DIRECTORY";

function save(sandbox: string, path: string) {
  return download(withQuery("/files", { path }), path.split("/").pop() ?? "", { sandbox });
}

/** A folder's entries, or the start of a file. */
async function read(sandbox: string, path: string, signal: AbortSignal) {
  const ask = <T,>(method: string, path: string) =>
    call<T>(`/filesystem.Filesystem/${method}`, { body: { path }, sandbox, signal });
  const { entry } = await ask<{ entry: Entry }>("Stat", path);
  if (!isFolder(entry)) {
    return readText(withQuery("/files", { path }), PREVIEW_MAX, { sandbox, signal });
  }
  const { entries = [] } = await ask<{ entries?: Entry[] }>("ListDir", path);
  return entries.sort((a, b) => +isFolder(b) - +isFolder(a) || a.name.localeCompare(b.name));
}

function Folder({ sandbox, top, entries }: { sandbox: string; top: string; entries: Entry[] }) {
  const { param, to, set } = useAddress();
  const page = pageWithin(param("page"), entries.length, PAGE);
  if (entries.length === 0) return <Empty title="This folder is empty" />;
  return (
    <>
      <Table heads={["Name", "Size", "-Owner", "-Mode", "-Modified", ""]}>
        {entries.slice(page * PAGE, (page + 1) * PAGE).map((entry, i) => (
          <tr key={i}>
            <td className="grow">
              <Link
                className={isFolder(entry) ? "name" : "plain"}
                to={to({ path: top + entry.name, page: 0 })}
              >
                {oneLine(entry.name) + (isFolder(entry) ? "/" : "")}
              </Link>
              {entry.symlinkTarget && <small> → {oneLine(entry.symlinkTarget)}</small>}
            </td>
            <td className="dim">{isFolder(entry) ? "" : size(Number(entry.size))}</td>
            <td className="wide dim">{oneLine(entry.owner)}</td>
            <td className="wide dim">
              <code>{entry.permissions}</code>
            </td>
            <td className="wide dim">
              <Ago time={entry.modifiedTime} />
            </td>
            <td>
              {!isFolder(entry) && (
                <Action kind="link" run={() => save(sandbox, top + entry.name)}>
                  Download
                </Action>
              )}
            </td>
          </tr>
        ))}
      </Table>
      <Pager page={page} size={PAGE} total={entries.length} go={(page) => set({ page })} />
    </>
  );
}

function Preview({ text, isWhole }: { text: string; isWhole: boolean }) {
  if (text === "") return <Empty title="This file is empty" />;
  if (text.includes("\0")) return <Empty title="This file is not text">Download it instead.</Empty>;
  return (
    <>
      {!isWhole && <Note>Only its start is shown.</Note>}
      <pre className="padded">{visible(text.slice(0, PREVIEW_MAX))}</pre>
    </>
  );
}

export function Files({ sandbox: { id } }: { sandbox: Sandbox }) {
  const { param, to } = useAddress();
  const names = param("path").split("/").filter(Boolean);
  const pathOf = (count: number) => `/${names.slice(0, count).join("/")}`;
  const path = pathOf(names.length);
  const loaded = useLoad(path, (signal) => read(id, path, signal));
  const crumbs = (
    <span className="crumbs">
      <Link to={to({ path: "", page: 0 })}>Top</Link>
      {names.map((name, i) => (
        <Fragment key={i}>
          {" / "}
          <Link to={to({ path: pathOf(i + 1), page: 0 })}>{oneLine(name)}</Link>
        </Fragment>
      ))}
    </span>
  );
  const actions = (
    <>
      <Action run={loaded.reload}>Refresh</Action>
      {loaded.data && !Array.isArray(loaded.data) && (
        <Action run={() => save(id, path)}>Download</Action>
      )}
    </>
  );
  return (
    <Card title={crumbs} actions={actions}>
      <Await of={loaded}>
        {(found) =>
          Array.isArray(found) ? (
            <Folder sandbox={id} top={path.replace(/\/?$/, "/")} entries={found} />
          ) : (
            <Preview {...found} />
          )
        }
      </Await>
    </Card>
  );
}
