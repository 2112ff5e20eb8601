"""Tools as plain functions, whose names and docstrings are what a model reads."""

from collections.abc import Callable
from typing import Any

from . import api

FILES_SHOWN = 200


def rewind_functions(sandbox_id: str, api_key: str | None = None) -> list[Callable[..., str]]:
    """checkpoint and rewind for one sandbox.  They tell the model of a failure, and don't raise."""
    # The key may reach other sandboxes' snapshots, which this model must not.
    made: set[str] = set()

    def checkpoint() -> str:
        """Save the sandbox's files, memory and running processes, and return an id for rewind.

        Call this before a risky step, and wait for its answer before you take that step.
        """
        try:
            made.add(checkpoint_id := api.checkpoint(sandbox_id, api_key=api_key))
        except api.SpacedError as error:
            return f"Error: nothing was saved: {error}"
        return checkpoint_id

    def rewind(checkpoint_id: str | None = None) -> str:
        """Return the sandbox to a checkpoint, by default the latest, however broken it is.

        All that happened in it since is lost.
        """
        if checkpoint_id and checkpoint_id not in made:
            return "Error: give an id from the tool checkpoint, or none for the latest."
        try:
            api.rewind(sandbox_id, checkpoint_id, api_key=api_key)
        except api.SpacedError as error:
            return f"Error: {error}"
        return "The sandbox is back at the checkpoint."

    return [checkpoint, rewind]


def history_functions(sandbox_id: str, api_key: str | None = None) -> list[Callable[..., str]]:
    """history, diff and undo, for one sandbox that has a history.  They don't raise either."""

    def history(count: int = 20) -> str:
        """List the sandbox's last steps by number: each command, and each change to a file."""
        try:
            steps = api.history(sandbox_id, api_key=api_key)[-max(count, 1) :]
        except api.SpacedError as error:
            return f"Error: {error}"
        return "\n".join(map(describe, steps)) or "There are no steps."

    def diff(since: int | None = None, path: str | None = None) -> str:
        """List the files that have changed since the sandbox's start, or just before a step.

        since is a number from the tool history, and path an absolute one to look beneath.
        """
        try:
            steps = api.history(sandbox_id, api_key=api_key)
            old = next((step["snapshot"] for step in steps if step["step"] == since), None)
            if since is not None and old is None:
                return "Error: since must be a step that has a checkpoint; see the tool history."
            files = api.diff(sandbox_id, old, path=path, api_key=api_key)
        except api.SpacedError as error:
            return f"Error: {error}"
        lines = [f"{file['change']} {file['path']!r}" for file in files[:FILES_SHOWN]]
        if len(files) > FILES_SHOWN:
            lines.append(f"and {len(files) - FILES_SHOWN} more; give a path to see fewer.")
        return "\n".join(lines) or "No file has changed."

    def undo(step: int | None = None) -> str:
        """Return the sandbox to just before a step, by default the last, however broken it is.

        What was sent outside stays done. A second undo takes the first back; to go further
        back, give a number from the tool history.
        """
        try:
            undone = api.undo(sandbox_id, step, api_key=api_key)
        except api.SpacedError as error:
            return f"Error: {error}"
        return f"Back before step {describe(undone)}" + "".join(
            f"\nNot undone: {write['method']} {write['host']}{write['path'] or ''}"
            for write in undone["not_undone"]
        )

    return [history, diff, undo]


def describe(step: dict[str, Any]) -> str:
    status = f" [exit status {step['status']}]" if step["status"] else ""
    return f"{step['step']}: {step['command']}{status}"
