"""The entry point that every Spark and Ray job shares: arguments, errors and exit status."""

import argparse
import os
import signal
import subprocess
import threading
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import partial

from fraud_models.config.load import load_config
from fraud_models.config.schema import Config
from fraud_models.data.sources.inputs import check_apart
from fraud_models.errors import exit_on_fault
from fraud_models.progress import say
from fraud_models.storage.location import Location
from fraud_models.storage.lock import EVERYTHING, exclusive, renewing

# Set by `tabfraud`, which holds the job's standard input open: to its lock's claim, if it has one.
SUPERVISED = "TABFRAUD_SUPERVISED"
GRACE_SECONDS = 5
RAY_STAGES = ("tune", "pretrain", "finetune")


def job_parser(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("config", help="the configuration file, as a path or a URI")
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE", help="override a key")
    return parser


def run_job(
    parser: argparse.ArgumentParser,
    job: Callable[[Config, argparse.Namespace], None],
    writes: Sequence[str] = EVERYTHING,
) -> None:
    """`writes` names the parts of the work directory to lock, unless `tabfraud` has done so."""
    arguments = parser.parse_args()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    claim, orphaned = os.environ.pop(SUPERVISED, None), threading.Event()
    if claim is not None:
        _end_with_supervisor(orphaned)
    with exit_on_fault(partial(say, "error")), ExitStack() as stack:
        config = load_config(arguments.config, arguments.set)
        check_apart(config)
        if claim is None:
            stack.enter_context(exclusive(Location(config.workdir), writes))
        elif claim:  # Ctrl-Z pauses `tabfraud` alone
            stack.enter_context(renewing(Location(claim), orphaned))
        job(config, arguments)


def _end_with_supervisor(orphaned: threading.Event) -> None:
    """Input ends when `tabfraud` stops, even if it was killed. The engine then gets a moment to shut down."""

    def interrupt() -> None:
        while os.read(0, 1024):
            pass
        orphaned.set()
        os.kill(os.getpid(), signal.SIGINT)

    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background shell has it ignored
    threading.Thread(target=interrupt, daemon=True).start()
    # The rest is left to a process of its own, which inherits the lock, in case this one is killed as well.
    reaper = ["/bin/sh", "-c", f"read -r _; sleep {GRACE_SECONDS}; kill -s KILL 0"]
    subprocess.Popen(reaper, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, close_fds=False)
