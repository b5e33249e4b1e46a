"""Starts a stage again after it lost a worker or a node. Its finished trials and epochs are in the work directory."""

import traceback
from collections.abc import Callable

from fraud_models.errors import TabfraudError, explained
from fraud_models.progress import say

MAX_RESTARTS = 3


def with_restarts[T](name: str, attempt: Callable[[], T]) -> T:
    """An error that a restart would only repeat is raised at once."""
    n_left = MAX_RESTARTS
    while True:
        try:
            return attempt()
        except Exception as error:
            if fault := explained(error):
                raise fault from None
            traceback.print_exc()
            cause = f"{type(error).__name__}: {str(error).strip().partition(chr(10))[0]}"
            if not n_left:
                raise TabfraudError(
                    f"{name} failed {MAX_RESTARTS + 1} times, last with {cause}\n"
                    "Finished work is kept, and the same command resumes."
                ) from None
            say("warning", f"{name} was cut short, and goes on from its last finished step. {cause}")
            n_left -= 1
