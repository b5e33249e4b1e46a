import errno
import os

import pytest

from fraud_models.errors import InputError, TabfraudError
from ray_jobs.restarts import with_restarts


@pytest.mark.parametrize(
    ("error", "n_attempts", "message"),
    [
        (
            RuntimeError("The actor died.\nIts stack"),
            4,
            "failed 4 times, last with RuntimeError: The actor died.\nFinished",
        ),
        (InputError("A bad row"), 1, "A bad row"),
        (OSError(errno.ENOSPC, os.strerror(errno.ENOSPC)), 1, "A disk is full"),
    ],
)
def test_only_what_may_pass_is_tried_again_and_not_for_ever(error, n_attempts, message):
    attempts = []

    def attempt():
        attempts.append(error)
        raise error

    with pytest.raises(TabfraudError, match=message):
        with_restarts("Training", attempt)
    assert len(attempts) == n_attempts
