"""Checkpoints and history: what the E2B SDKs, and the frameworks built on them, lack.

The server and the key are the SDKs' own: E2B_API_URL and E2B_API_KEY.
"""

from .api import (
    SpacedError,
    branches,
    checkpoint,
    diff,
    history,
    patch,
    promote,
    read_at,
    rewind,
    undo,
)

__all__ = [
    "SpacedError",
    "branches",
    "checkpoint",
    "diff",
    "history",
    "patch",
    "promote",
    "read_at",
    "rewind",
    "undo",
]
