"""Run in each Python kernel: adds E2B's json, data and chart to what a cell shows.

Nothing heavy is imported here.  A value that has no such form goes without.
"""

import contextlib
import datetime
import enum
import importlib
import math
import sys
from collections.abc import Callable
from typing import Any


def is_a(value: object, module: str, name: str) -> bool:
    return isinstance(value, getattr(sys.modules.get(module), name, ()))


def plain(value: Any, otherwise: Callable[[Any], Any] | None = None) -> Any:
    """The value in the types of strict JSON, which has null for what is missing or infinite."""
    if isinstance(value, enum.Enum):
        return plain(value.value, otherwise)
    if value is None or isinstance(value, str | int):
        return value
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    if isinstance(value, list | tuple):
        return [plain(item, otherwise) for item in value]
    if isinstance(value, dict):
        return {key_of(key): plain(item, otherwise) for key, item in value.items()}
    if any(value is getattr(sys.modules.get("pandas"), name, None) for name in ("NA", "NaT")):
        return None
    if isinstance(value, datetime.date | datetime.time):
        return value.isoformat()
    if is_a(value, "numpy", "ndarray") or is_a(value, "numpy", "generic"):
        # As Python's own, times finer than that would be bare numbers.
        exact = value.astype("datetime64[us]") if value.dtype.kind == "M" else value
        if type(own := exact.tolist()) is not type(value):
            return plain(own, otherwise)
    if otherwise is None:
        raise TypeError(type(value))
    return otherwise(value)


def key_of(key: object) -> str:
    return key.isoformat() if isinstance(key, datetime.date) else str(key)


def as_json(value: Any) -> Any:
    return plain(value) if isinstance(value, list | dict) else None


def as_data(value: Any) -> Any:
    if not is_a(value, "pandas", "DataFrame"):
        return None
    return {key_of(name): plain(column.tolist(), str) for name, column in value.items()}


def as_chart(value: Any) -> Any:
    if not is_a(value, "matplotlib.figure", "Figure"):
        return None
    return plain(importlib.import_module("e2b_charts").chart_figure_to_dict(value), str)


class Formatter:
    """Asks IPython's own formatter for that type first, if it has one."""

    enabled = True

    def __init__(self, convert: Callable[[Any], Any], inner: Any) -> None:
        self.convert, self.inner = convert, inner

    def __getattr__(self, name: str) -> Any:
        return getattr(self.inner, name)

    def __call__(self, value: Any) -> Any:
        if (found := self.inner(value)) is None:
            with contextlib.suppress(Exception):
                found = self.convert(value)
        return found


def install() -> None:
    formatters = importlib.import_module("IPython").get_ipython().display_formatter.formatters
    blank = importlib.import_module("IPython.core.formatters").BaseFormatter
    formatters["text/plain"].max_seq_length = 0
    formatters["application/json"] = Formatter(as_json, formatters["application/json"])
    formatters["e2b/data"] = Formatter(as_data, blank(print_method="_repr_e2b_data_"))
    formatters["e2b/chart"] = Formatter(as_chart, blank(print_method="_repr_e2b_chart_"))


install()
