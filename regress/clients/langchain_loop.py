"""Runs the LangChain example with a scripted model, and prints its result."""

import uuid
from typing import Any

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage
from langchain_core.outputs import ChatGeneration, ChatResult

from langchain_agent import solve
from plot import PROGRAM, plot

steps = plot()


class Scripted(BaseChatModel):
    @property
    def _llm_type(self) -> str:
        return "scripted"

    def bind_tools(self, tools: Any, **_: Any) -> Any:
        return self

    def _generate(self, messages: Any, *_: Any, **__: Any) -> ChatResult:
        last = messages[-1]
        step, text = steps.send(last.text) if last.type == "tool" else next(steps)
        calls: dict[str, tuple[str, dict[str, str]]] = {
            "write": ("write_file", {"file_path": PROGRAM, "content": text}),
            "run": ("execute", {"command": text}),
            "checkpoint": ("checkpoint", {}),
            "rewind": ("rewind", {"checkpoint_id": text} if text else {}),
        }
        if step == "finish":
            message = AIMessage(text)
        else:
            call = {"id": uuid.uuid4().hex, "name": calls[step][0], "args": calls[step][1]}
            message = AIMessage("", tool_calls=[call])
        return ChatResult(generations=[ChatGeneration(message=message)])


print(solve(Scripted(), "Work out the answer."))
