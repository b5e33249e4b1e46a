"""What a check reports."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Finding:
    check: str
    passed: bool
    message: str
