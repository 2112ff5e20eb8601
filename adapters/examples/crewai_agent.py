"""usage: crewai_agent.py PROVIDER/MODEL TASK"""

import sys

from crewai import Agent, BaseLLM, Crew, Task
from crewai_tools import E2BExecTool, E2BFileTool
from e2b import Sandbox

from spaced_agents.crewai import rewind_tools


def solve(model: str | BaseLLM, task: str) -> str:
    with Sandbox.create(timeout=3600) as sandbox:
        agent = Agent(
            role="Programmer",
            goal="Solve the task by running code",
            backstory="You take a checkpoint before a risky step, and rewind if it goes wrong.",
            llm=model,
            tools=[
                E2BExecTool(sandbox_id=sandbox.sandbox_id),
                E2BFileTool(sandbox_id=sandbox.sandbox_id),
                *rewind_tools(sandbox.sandbox_id),
            ],
        )
        work = Task(description=task, expected_output="The result", agent=agent)
        # A cache would answer a repeated command without running it.
        return str(Crew(agents=[agent], tasks=[work], cache=False).kickoff())


if __name__ == "__main__":
    print(solve(*sys.argv[1:]) if len(sys.argv) == 3 else sys.exit(__doc__))
