"""The routes that spaced adds to the E2B API."""

import contextlib
import http.client
import json
import os
import urllib.error
import urllib.parse
import urllib.request
from collections.abc import Mapping
from typing import Any

TIMEOUT = 600


class SpacedError(Exception):
    """The message names the cause."""


def checkpoint(sandbox_id: str, *, api_key: str | None = None) -> str:
    """Save a sandbox's files, memory and processes.  The id lasts as long as the sandbox."""
    return str(_field(_ask(sandbox_id, "checkpoints", {}, api_key), "snapshotID"))


def rewind(
    sandbox_id: str, checkpoint_id: str | None = None, *, api_key: str | None = None
) -> None:
    """Return a sandbox to a checkpoint, by default its latest.  The SDKs' objects stay valid."""
    body = {"snapshotID": checkpoint_id} if checkpoint_id else {}
    # Another server, or a redirect, could answer 200 and rewind nothing.
    _field(_ask(sandbox_id, "rollback", body, api_key), "sandboxID")


def history(sandbox_id: str, *, api_key: str | None = None) -> list[dict[str, Any]]:
    """A sandbox's steps, oldest first, each with step, command, status, snapshot and writes."""
    return _list(_ask(sandbox_id, "history", None, api_key))


def diff(
    sandbox_id: str,
    old: str | None = None,
    new: str | None = None,
    *,
    path: str | None = None,
    api_key: str | None = None,
) -> list[dict[str, Any]]:
    """The files that differ between two snapshots, by default the sandbox's start and now.

    Each has path, change, type, aspects, mode and owner, as from spacectl diff --json.
    """
    return _list(_get(sandbox_id, "diff", {"from": old, "to": new, "path": path}, api_key))


def patch(
    sandbox_id: str,
    old: str | None = None,
    new: str | None = None,
    *,
    path: str | None = None,
    api_key: str | None = None,
) -> bytes:
    """As diff(), but a patch for git apply, whose names are relative to path."""
    return _get(sandbox_id, "patch", {"from": old, "to": new, "path": path}, api_key)


def read_at(sandbox_id: str, snapshot: str, path: str, *, api_key: str | None = None) -> bytes:
    """A file as that snapshot has it."""
    return _get(sandbox_id, "file", {"at": snapshot, "path": path}, api_key)


def undo(sandbox_id: str, step: int | None = None, *, api_key: str | None = None) -> dict[str, Any]:
    """Return a sandbox to just before a step, by default its last.

    Gives that step, with "not_undone": the requests since then that may have changed something.
    """
    body = {} if step is None else {"step": step}
    answer = _ask(sandbox_id, "undo", body, api_key)
    return dict(_field(answer, "undone"), not_undone=_field(answer, "writes"))


def branches(sandbox_id: str, *, api_key: str | None = None) -> list[str]:
    """The ids of a sandbox's forks."""
    return [each["sandboxID"] for each in _list(_ask(sandbox_id, "branches", None, api_key))]


def promote(branch_id: str, *, cold: bool = False, api_key: str | None = None) -> str:
    """Give a fork's state, or only its disk, to its source, and end it.  Gives the source's id."""
    return str(_field(_ask(branch_id, "promote", {"memory": not cold}, api_key), "sandboxID"))


def _setting(name: str) -> str:
    if not (value := os.environ.get(name, "").strip()):
        raise SpacedError(f"{name} is not set; set it as for the E2B SDKs, for spaced's API")
    return value


def _stranger(reply: bytes) -> SpacedError:
    return SpacedError(f"E2B_API_URL is not spaced's API: it said {reply[:200]!r}")


def _field(reply: bytes, name: str) -> Any:
    try:
        return json.loads(reply)[name]
    except (ValueError, TypeError, KeyError):
        raise _stranger(reply) from None


def _list(reply: bytes) -> list[Any]:
    with contextlib.suppress(ValueError):
        if isinstance(found := json.loads(reply), list):
            return found
    raise _stranger(reply)


def _get(sandbox_id: str, route: str, query: dict[str, str | None], api_key: str | None) -> bytes:
    given = urllib.parse.urlencode({name: text for name, text in query.items() if text is not None})
    return _ask(sandbox_id, f"{route}?{given}", None, api_key)


def _ask(
    sandbox_id: str, route: str, body: Mapping[str, object] | None, api_key: str | None
) -> bytes:
    """A POST, or without a body a GET."""
    base = _setting("E2B_API_URL").rstrip("/")
    url = f"{base}/sandboxes/{urllib.parse.quote(sandbox_id, safe='')}/{route}"
    if not base.startswith(("http://", "https://")):
        raise SpacedError("E2B_API_URL must begin with http:// or https://")
    request = urllib.request.Request(url, None if body is None else json.dumps(body).encode())
    request.add_header("Content-Type", "application/json")
    request.add_unredirected_header("X-API-KEY", api_key or _setting("E2B_API_KEY"))
    try:
        with urllib.request.urlopen(request, timeout=TIMEOUT) as reply:
            return bytes(reply.read())
    except urllib.error.HTTPError as error:
        with error:
            raise SpacedError(_field(error.read(), "message")) from None
    except (OSError, http.client.HTTPException) as error:
        raise SpacedError(f"cannot reach spaced at {base}: {error}") from error
