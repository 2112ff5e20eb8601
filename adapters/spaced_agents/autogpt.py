"""Blocks for the AutoGPT platform.  They take the sandbox id and key of its own E2B blocks."""

import asyncio
from typing import Literal

from backend.data.model import CredentialsMetaInput
from backend.sdk import (
    APIKeyCredentials,
    Block,
    BlockCategory,
    BlockOutput,
    BlockSchema,
    CredentialsField,
    ProviderName,
    SchemaField,
)

from .api import SpacedError, checkpoint, rewind, undo


class SandboxInput(BlockSchema):
    credentials: CredentialsMetaInput[Literal[ProviderName.E2B], Literal["api_key"]] = (
        CredentialsField(description="Your key for spaced's API")
    )
    sandbox_id: str = SchemaField(description="The sandbox", advanced=False)


class SandboxOutput(BlockSchema):
    sandbox_id: str = SchemaField(description="The same sandbox, once this is done")
    error: str = SchemaField(description="Why it failed")


class CheckpointSandboxBlock(Block):
    class Input(SandboxInput):
        pass

    class Output(SandboxOutput):
        checkpoint_id: str = SchemaField(description="For Rewind Sandbox")

    def __init__(self) -> None:
        super().__init__(
            id="5b0f7c0e-6f0a-4c57-9d3e-2a41c8e7b913",
            description="Saves a sandbox's files, memory and running processes.",
            categories={BlockCategory.DEVELOPER_TOOLS},
            input_schema=self.Input,
            output_schema=self.Output,
        )

    async def run(
        self, input_data: Input, *, credentials: APIKeyCredentials, **_: object
    ) -> BlockOutput:
        key = credentials.api_key.get_secret_value()
        try:
            made = await asyncio.to_thread(checkpoint, input_data.sandbox_id, api_key=key)
        except SpacedError as error:
            yield "error", str(error)
        else:
            yield "checkpoint_id", made
            yield "sandbox_id", input_data.sandbox_id


class RewindSandboxBlock(Block):
    class Input(SandboxInput):
        checkpoint_id: str = SchemaField(description="By default the latest", default="")

    class Output(SandboxOutput):
        pass

    def __init__(self) -> None:
        super().__init__(
            id="c7d1a9f4-38b2-4e6d-8a05-91f3e6b4d270",
            description="Returns a sandbox to a checkpoint, however broken it is.",
            categories={BlockCategory.DEVELOPER_TOOLS},
            input_schema=self.Input,
            output_schema=self.Output,
        )

    async def run(
        self, input_data: Input, *, credentials: APIKeyCredentials, **_: object
    ) -> BlockOutput:
        key, sandbox_id = credentials.api_key.get_secret_value(), input_data.sandbox_id
        try:
            await asyncio.to_thread(rewind, sandbox_id, input_data.checkpoint_id, api_key=key)
        except SpacedError as error:
            yield "error", str(error)
        else:
            yield "sandbox_id", sandbox_id


class UndoSandboxStepBlock(Block):
    class Input(SandboxInput):
        step: int = SchemaField(description="Its number; by default the last", default=0)

    class Output(SandboxOutput):
        command: str = SchemaField(description="That of the step")

    def __init__(self) -> None:
        super().__init__(
            id="3e9a52d6-71c4-4b08-b6f1-d05c8a27e4f9",
            description="Returns a sandbox that has a history to just before a step.",
            categories={BlockCategory.DEVELOPER_TOOLS},
            input_schema=self.Input,
            output_schema=self.Output,
        )

    async def run(
        self, input_data: Input, *, credentials: APIKeyCredentials, **_: object
    ) -> BlockOutput:
        key, sandbox_id = credentials.api_key.get_secret_value(), input_data.sandbox_id
        try:
            step = await asyncio.to_thread(undo, sandbox_id, input_data.step or None, api_key=key)
        except SpacedError as error:
            yield "error", str(error)
        else:
            yield "command", step["command"]
            yield "sandbox_id", sandbox_id
