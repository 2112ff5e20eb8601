"""usage: langchain_agent.py PROVIDER:MODEL TASK"""

import sys

from deepagents import create_deep_agent
from e2b import Sandbox
from langchain_core.language_models import BaseChatModel
from langchain_e2b import E2BSandbox

from spaced_agents.langchain import rewind_tools


def solve(model: str | BaseChatModel, task: str) -> str:
    with Sandbox.create(timeout=3600) as sandbox:
        agent = create_deep_agent(
            model,
            backend=E2BSandbox(sandbox=sandbox),
            tools=rewind_tools(sandbox.sandbox_id),
            system_prompt="Take a checkpoint before a risky step, and rewind if it goes wrong.",
        )
        return str(agent.invoke({"messages": [("user", task)]})["messages"][-1].text)


if __name__ == "__main__":
    print(solve(*sys.argv[1:]) if len(sys.argv) == 3 else sys.exit(__doc__))
