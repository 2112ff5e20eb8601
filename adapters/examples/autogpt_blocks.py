"""Copy this into AutoGPT's backend/blocks/, where it looks for blocks.

Then link them by sandbox_id in a graph:
Instantiate Code Sandbox, Checkpoint Sandbox, Execute Code Step, and on its error, Rewind Sandbox.
"""

from spaced_agents.autogpt import CheckpointSandboxBlock, RewindSandboxBlock, UndoSandboxStepBlock

__all__ = ["CheckpointSandboxBlock", "RewindSandboxBlock", "UndoSandboxStepBlock"]
