"""CrewAI.  Commands and files come from the E2B tools of crewai-tools, as they are."""

from crewai.tools import BaseTool, tool

from .functions import rewind_functions


def never_cache(_arguments: object = None, _result: object = None) -> bool:
    """A crew with a cache would answer a second rewind from it, and rewind nothing."""
    return False


def rewind_tools(sandbox_id: str, *, api_key: str | None = None) -> list[BaseTool]:
    """The tools checkpoint and rewind, for that sandbox."""
    tools: list[BaseTool] = [tool(f) for f in rewind_functions(sandbox_id, api_key)]
    for each in tools:
        each.cache_function = never_cache
    return tools
