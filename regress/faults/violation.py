"""What the checks raise."""

from typing import Literal

Kind = Literal["lost", "widened", "hung", "leaked", "refused", "crashed"]


class Violation(Exception):
    def __init__(self, kind: Kind, text: str) -> None:
        super().__init__(f"{kind}: {text}")
        self.kind = kind
