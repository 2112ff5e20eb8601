"""LangChain.  Commands and files come from langchain-e2b, as it is."""

from langchain_core.tools import BaseTool, StructuredTool

from .functions import history_functions, rewind_functions


def rewind_tools(sandbox_id: str, *, api_key: str | None = None) -> list[BaseTool]:
    """The tools checkpoint and rewind, for that sandbox."""
    return [StructuredTool.from_function(f) for f in rewind_functions(sandbox_id, api_key)]


def history_tools(sandbox_id: str, *, api_key: str | None = None) -> list[BaseTool]:
    """The tools history, diff and undo, for that sandbox."""
    return [StructuredTool.from_function(f) for f in history_functions(sandbox_id, api_key)]
