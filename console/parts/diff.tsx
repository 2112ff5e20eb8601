// The files that differ between two snapshots, and their lines.

import { useMemo, useState } from "react";
import { download, readText, withQuery } from "../lib/api";
import { counted, oneLine, titleOf, visible } from "../lib/format";
import { useGet, useLoad } from "../lib/load";
import {
  countLeftOut,
  folderOf,
  keyIn,
  type Line,
  linesOf,
  piecesOf,
  splitPatch,
} from "../lib/patch";
import { useAddress } from "../lib/router";
import type { Difference, Sandbox } from "../lib/types";
import { Action, Await, Card, Empty, Note, Pager, pageWithin, Search, State, tell } from "./basics";

const PAGE = 100;
const OPEN = 12; // so many files start with their lines shown
const LINES = 400; // of a file, at a time
const LINE_MAX = 2000;
const PATCH_MAX = 2 << 20;
const GIT_LACKS =
  'git takes no owner, attribute, special file or empty folder, no mode but "executable", and nothing in .git';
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

function usePatch(span: Span | null) {
  const route = span && routeOf(span, "patch");
  return useLoad(route, async (signal) => {
    const { text, isWhole } = await readText(route ?? "", PATCH_MAX, { signal });
    return splitPatch(text, isWhole);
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
  const path = file.path_hex ? folderOf(file.path.split("\\x", 1)[0] ?? "") : file.path;
  const patch = usePatch({ ...span, path });
  return (
    <Await of={patch}>
      {({ files, cut }) => {
        const key = keyIn(path, file);
        const parts = files.get(key);
        if (!parts && cut !== null)
          return <Note tone="warn">Download the patch to read this.</Note>;
        if (!parts) return <p className="remark">A patch cannot hold this change.</p>;
        return (
          <>
            {cut === key && <Note tone="warn">Only its start is shown. Download the patch.</Note>}
            <Lines parts={parts} />
          </>
        );
      }}
    </Await>
  );
}

const USUAL_MODES: Record<string, string> = { file: "644", directory: "755", symlink: "777" };

/** These come from the list, since a patch has no owners and only two modes. */
function Remarks({ file }: { file: Difference }) {
  const { type, aspects, change, mode, owner } = file;
  const isNew = change === "added" || aspects.includes("type");
  const bits = change === "removed" || type !== "file" ? 0 : Number.parseInt(mode, 8);
  const [uid, gid] = owner.split(":");
  const remarks = [
    aspects.includes("type") ? `now a ${type}` : type !== "file" && type,
    aspects.includes("mode") && `mode ${file.old_mode} → ${mode}`,
    isNew && mode !== USUAL_MODES[type] && `mode ${mode}`,
    change === "changed" && owner !== file.old_owner && `owner ${file.old_owner} → ${owner}`,
    aspects.includes("attributes") && "attributes",
    bits & 0o4000 && `setuid ${uid}`,
    bits & 0o2000 && `setgid ${gid}`,
  ];
  return (
    <small className={bits & 0o6000 ? "caution" : ""}>{remarks.filter(Boolean).join(", ")}</small>
  );
}

const hasLines = ({ type, change, aspects }: Difference) =>
  aspects.includes("type") ||
  ((type === "file" || type === "symlink") &&
    (change !== "changed" || aspects.includes("contents")));

/** parts is null while the patch of all files loads, and absent if that does not have this one. */
function File(props: { span: Span; file: Difference; isOpen: boolean; parts?: string[] | null }) {
  const { span, file, parts } = props;

  // A file's own patch boots an inspector, so it waits until it is asked for.
  const [choice, setOpen] = useState<boolean>();
  const isOpen = choice ?? (props.isOpen && parts !== undefined);
  const head = (
    <>
      <code>{oneLine(file.path)}</code>
      <Remarks file={file} />
      <State is={file.change} />
    </>
  );
  if (!hasLines(file)) return <div className="file-head">{head}</div>;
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
  const patch = usePatch(isSmall && all.some(hasLines) ? span : null);
  function partsOf(file: Difference) {
    if (isSmall && !patch.data && !patch.error) return null;
    const key = keyIn(span.path, file);
    return patch.data?.cut === key ? undefined : patch.data?.files.get(key);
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

  async function save() {
    await download(routeOf(span, "patch"), `${titleOf(span.sandbox)}.patch`);
    const lacking = countLeftOut(span.path, list.data ?? []);
    if (lacking > 0) tell(`The patch lacks ${lacking} of the changes: ${GIT_LACKS}`, true);
  }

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
