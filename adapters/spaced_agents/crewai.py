"""CrewAI.  Commands and files come from the E2B tools of crewai-tools, as they are."""

from collections.abc import Callable

from crewai.tools import BaseTool, tool

from .functions import history_functions, rewind_functions


def never_cache(_arguments: object = None, _result: object = None) -> bool:
    """A crew with a cache would answer a second rewind from it, and rewind nothing."""
    return False


def uncached(functions: list[Callable[..., str]]) -> list[BaseTool]:
    tools: list[BaseTool] = [tool(f) for f in functions]
    for each in tools:
        each.cache_function = never_cache
    return tools


def rewind_tools(sandbox_id: str, *, api_key: str | None = None) -> list[BaseTool]:
    """The tools checkpoint and rewind, for that sandbox."""
    return uncached(rewind_functions(sandbox_id, api_key))


def history_tools(sandbox_id: str, *, api_key: str | None = None) -> list[BaseTool]:
    """The tools history, diff and undo, for that sandbox."""
    return uncached(history_functions(sandbox_id, api_key))
