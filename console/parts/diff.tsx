// The files that differ between two snapshots, and their lines.

import { useMemo, useState } from "react";
import { download, readText, withQuery } from "../lib/api";
import { counted, oneLine, titleOf, visible } from "../lib/format";
import { useGet, useLoad } from "../lib/load";
import { keyOf, type Line, linesOf, piecesOf, SPELT, splitPatch } from "../lib/patch";
import { useAddress } from "../lib/router";
import type { Difference, Sandbox } from "../lib/types";
import { Action, Await, Card, Empty, Note, Pager, pageWithin, Search, State } from "./basics";

const PAGE = 100;
const OPEN = 12; // so many files start with their lines shown
const LINES = 400; // of a file, at a time
const LINE_MAX = 2000;
const PATCH_MAX = 2 << 20;
const UNFLUSHED = "The guest did not flush its disk, so its last writes may be missing.";

interface Span {
  sandbox: Sandbox;
  from: string;
  to: string;
  path: string;
  /** "true" to read a disk that its guest did not flush. */
  force?: string;
}

const routeOf = ({ sandbox, from, to, path, force = "" }: Span, what: string) =>
  withQuery(`/sandboxes/${sandbox.id}/${what}`, { from, to, path, force });

const folderOf = (path: string) => path.slice(0, path.lastIndexOf("/") + 1);

/** The key of a file in the patch of top, which is the file itself or a folder above it. */
function keyIn(top: string, path: string) {
  const folder = top === path ? folderOf(path) : top.replace(/\/*$/, "/");
  return path.startsWith(folder) ? keyOf(path.slice(folder.length)) : "";
}

function usePatch(span: Span | null) {
  const route = span && routeOf(span, "patch");
  return useLoad(route, async (signal) => {
    const { text, isWhole } = await readText(route ?? "", PATCH_MAX, { signal });
    return { files: splitPatch(text), isWhole };
  });
}

const SIGNS: Record<string, string> = { "+": "plus", "-": "minus", " ": "same" };

function Row({ line }: { line: Line }) {
  const cut = line.text.length - LINE_MAX;
  return (
    <div className={`line ${SIGNS[line.sign] ?? "remark"}`}>
      <span>{line.before}</span>
      <span>{line.after}</span>
      <span>{line.sign in SIGNS && line.sign}</span>
      <code>
        {piecesOf({ ...line, text: line.text.slice(0, LINE_MAX) }).map(({ text, isMarked }, i) =>
          isMarked ? <mark key={i}>{visible(text)}</mark> : visible(text),
        )}
        {cut > 0 && <em> and {counted(cut, "more character")}; see the patch</em>}
      </code>
    </div>
  );
}

function Lines({ parts }: { parts: string[] }) {
  const lines = useMemo(() => parts.flatMap(linesOf), [parts]);
  const [shown, setShown] = useState(LINES);
  if (lines.length === 0) return <p className="remark">The file is empty.</p>;
  return (
    <div className="lines">
      {lines.slice(0, shown).map((line, i) => (
        <Row key={i} line={line} />
      ))}
      {shown < lines.length && (
        <button type="button" className="more" onClick={() => setShown(shown + 5 * LINES)}>
          Show more of {counted(lines.length - shown, "line")}
        </button>
      )}
    </div>
  );
}

/** A file that the patch of them all did not have. */
function OwnLines({ span, file }: { span: Span; file: Difference }) {
  // A name that is not UTF-8 cannot be asked for, but its folder can.
  const spelt = file.path.search(SPELT);
  const path = spelt === -1 ? file.path : folderOf(file.path.slice(0, spelt));
  const patch = usePatch({ ...span, path });
  return (
    <Await of={patch}>
      {({ files, isWhole }) => {
        const parts = files.get(keyIn(path, file.path));
        if (!parts && !isWhole) return <Note tone="warn">Download the patch to read this.</Note>;
        if (!parts) return <p className="remark">A patch cannot hold this change.</p>;
        return (
          <>
            {!isWhole && <Note tone="warn">Only its start is shown. Download the patch.</Note>}
            <Lines parts={parts} />
          </>
        );
      }}
    </Await>
  );
}

function File(props: { span: Span; file: Difference; isOpen: boolean; parts?: string[] | null }) {
  const { span, file, parts } = props;
  const [isOpen, setOpen] = useState(props.isOpen);
  const hasLines = file.type === "file" || file.type === "symlink";
  const remarks = [file.type, ...file.aspects].filter((w) => w !== "file" && w !== "contents");
  const head = (
    <>
      <code>{oneLine(file.path)}</code>
      <small>{remarks.join(", ")}</small>
      <State is={file.change} />
    </>
  );
  if (!hasLines) return <div className="file-head">{head}</div>;
  return (
    <div className="file">
      <button
        type="button"
        className="file-head"
        aria-expanded={isOpen}
        onClick={() => setOpen(!isOpen)}
      >
        {head}
      </button>
      {isOpen && parts === null && <div className="loading">Loading…</div>}
      {isOpen && parts && <Lines parts={parts} />}
      {isOpen && parts === undefined && <OwnLines span={span} file={file} />}
    </div>
  );
}

function Files({ span, all }: { span: Span; all: Difference[] }) {
  const { param, set } = useAddress();
  const filter = param("file");
  const files = useMemo(
    () => all.filter((file) => file.path.toLowerCase().includes(filter.toLowerCase())),
    [all, filter],
  );
  const page = pageWithin(param("files"), files.length, PAGE);

  // One request serves a small change. A large one is read a file at a time, as they are opened.
  const isSmall = all.length <= PAGE;
  const patch = usePatch(isSmall ? span : null);
  function partsOf({ path }: Difference) {
    if (isSmall && !patch.data && !patch.error) return null;
    return patch.data?.isWhole ? patch.data.files.get(keyIn(span.path, path)) : undefined;
  }

  return (
    <>
      {(all.length > OPEN || filter) && (
        <div className="tools">
          <Search label="Filter by path" value={filter} set={(file) => set({ file, files: 0 })} />
        </div>
      )}
      {files.length === 0 && <Empty title="No path matches" />}
      {files.slice(page * PAGE, (page + 1) * PAGE).map((file, i) => (
        <File
          key={`${i} ${file.path}`}
          {...{ span, file }}
          isOpen={isSmall && i < OPEN}
          parts={partsOf(file)}
        />
      ))}
      <Pager page={page} size={PAGE} total={files.length} go={(files) => set({ files })} />
    </>
  );
}

/** An empty from is the sandbox's start, and an empty to the present. */
export function Diff(asked: Span) {
  const { param, set } = useAddress();
  const span = { ...asked, force: param("force") === "true" ? "true" : "" };
  const route = routeOf(span, "diff");
  const list = useGet<Difference[]>(route);
  const count = list.data?.length ?? 0;
  const save = () => download(routeOf(span, "patch"), `${titleOf(span.sandbox)}.patch`);
  return (
    <Card
      title={count > 0 ? `${counted(count, "file")} changed` : "Files"}
      actions={
        <>
          {span.to === "" && list.data && <Action run={list.reload}>Refresh</Action>}
          {count > 0 && <Action run={save}>Download patch</Action>}
        </>
      }
    >
      {span.force && <Note tone="warn">{UNFLUSHED}</Note>}
      {list.error?.message.includes("force=true") ? (
        <Note tone="warn">
          <span>{UNFLUSHED}</span>
          <Action run={() => set({ force: "true" })}>Compare anyway</Action>
        </Note>
      ) : (
        <Await of={list} doing="Comparing the disks">
          {(all) =>
            count > 0 ? (
              <Files key={route} span={span} all={all} />
            ) : (
              <Empty title="No file changed" />
            )
          }
        </Await>
      )}
    </Card>
  );
}
