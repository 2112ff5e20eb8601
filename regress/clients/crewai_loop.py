"""Runs the CrewAI example with a scripted model, and prints its result."""

import json
import os
import traceback
import uuid
from typing import Any

from crewai import BaseLLM

from crewai_agent import solve
from plot import PROGRAM, plot

steps = plot()


class Scripted(BaseLLM):
    def supports_function_calling(self) -> bool:
        return True

    def call(self, messages: Any, tools: Any = None, *_: Any, **__: Any) -> Any:
        said = [message["content"] for message in messages if message["role"] == "tool"]
        try:
            step, text = steps.send(said[-1]) if said else next(steps)
        except AssertionError:
            # CrewAI would catch it, and try again.
            traceback.print_exc()
            os._exit(1)
        calls: dict[str, tuple[str, dict[str, str]]] = {
            "write": ("files", {"action": "write", "path": PROGRAM, "content": text}),
            "run": ("exec", {"command": text}),
            "checkpoint": ("checkpoint", {}),
            "rewind": ("rewind", {"checkpoint_id": text} if text else {}),
        }
        if step == "finish":
            return text
        ending, arguments = calls[step]
        [name] = (t["function"]["name"] for t in tools if t["function"]["name"].endswith(ending))
        function = {"name": name, "arguments": json.dumps(arguments)}
        return [{"id": uuid.uuid4().hex, "type": "function", "function": function}]


print(solve(Scripted(model="scripted"), "Work out the answer."))
