"""What a check reports."""

from collections.abc import Iterable
from dataclasses import dataclass

from fraud_models.progress import say


@dataclass(frozen=True)
class Finding:
    check: str
    passed: bool
    message: str


def warn_of_failed(findings: Iterable[Finding]) -> None:
    for finding in findings:
        if not finding.passed:
            say("warning", f"Warning: {finding.message}")
