"""The routes that spaced adds to the E2B API."""

import http.client
import json
import os
import urllib.error
import urllib.parse
import urllib.request

TIMEOUT = 600


class SpacedError(Exception):
    """The message names the cause."""


def checkpoint(sandbox_id: str, *, api_key: str | None = None) -> str:
    """Save a sandbox's files, memory and processes.  The id lasts as long as the sandbox."""
    return _field(_post(sandbox_id, "checkpoints", {}, api_key), "snapshotID")


def rewind(
    sandbox_id: str, checkpoint_id: str | None = None, *, api_key: str | None = None
) -> None:
    """Return a sandbox to a checkpoint, by default its latest.  The SDKs' objects stay valid."""
    body = {"snapshotID": checkpoint_id} if checkpoint_id else {}
    # Another server, or a redirect, could answer 200 and rewind nothing.
    _field(_post(sandbox_id, "rollback", body, api_key), "sandboxID")


def _setting(name: str) -> str:
    if not (value := os.environ.get(name, "").strip()):
        raise SpacedError(f"{name} is not set; set it as for the E2B SDKs, for spaced's API")
    return value


def _field(reply: bytes, name: str) -> str:
    try:
        return str(json.loads(reply)[name])
    except (ValueError, TypeError, KeyError):
        raise SpacedError(f"E2B_API_URL is not spaced's API: it said {reply[:200]!r}") from None


def _post(sandbox_id: str, route: str, body: dict[str, str], api_key: str | None) -> bytes:
    base = _setting("E2B_API_URL").rstrip("/")
    url = f"{base}/sandboxes/{urllib.parse.quote(sandbox_id, safe='')}/{route}"
    if not base.startswith(("http://", "https://")):
        raise SpacedError("E2B_API_URL must begin with http:// or https://")
    request = urllib.request.Request(url, json.dumps(body).encode())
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
