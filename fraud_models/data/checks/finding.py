"""What a check reports."""

from collections.abc import Iterable
from dataclasses import dataclass

from fraud_models.errors import InputError
from fraud_models.progress import say


@dataclass(frozen=True)
class Finding:
    check: str
    passed: bool
    message: str
    stops: bool = False  # the model would be wrong, and not only its figures uncertain

    @staticmethod
    def stop(check: str, message: str) -> "Finding":
        """The message names what is at fault, and the key that settles it."""
        return Finding(check, False, message, stops=True)


def refuse(faults: Iterable[str]) -> None:
    """Raises one error for all the faults, so that the user needs one attempt to learn of them."""
    messages = list(dict.fromkeys(faults))
    if len(messages) > 1:
        raise InputError("\n- ".join([f"{len(messages)} things must be settled first:", *messages]))
    if messages:
        raise InputError(messages[0])


def stop_if_wrong(findings: Iterable[Finding]) -> None:
    refuse(finding.message for finding in findings if finding.stops)


def warn_of_failed(findings: Iterable[Finding]) -> None:
    for finding in findings:
        if not finding.passed:
            say("warning", f"Warning: {finding.message}")
