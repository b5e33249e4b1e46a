"""The entry point that every Spark and Ray job shares: arguments, errors and exit status."""

import argparse
import os
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from fraud_models.config.load import load_config
from fraud_models.config.schema import Config
from fraud_models.errors import TabfraudError
from fraud_models.progress import say

SUPERVISED = "TABFRAUD_SUPERVISED"  # set by `tabfraud`, which holds the job's standard input open
GRACE_SECONDS = 6
RAY_STAGES = ("tune", "pretrain", "finetune")


def job_parser(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("config", help="the configuration file, as a path or a URI")
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE", help="override a key")
    return parser


def run_job(parser: argparse.ArgumentParser, job: Callable[[Config, argparse.Namespace], None]) -> None:
    arguments = parser.parse_args()
    if os.environ.pop(SUPERVISED, None):
        signal.signal(signal.SIGINT, signal.default_int_handler)  # a background shell has it ignored
        threading.Thread(target=_end_with_supervisor, daemon=True).start()
    with exit_on_fault():
        job(load_config(arguments.config, arguments.set), arguments)


@contextmanager
def exit_on_fault() -> Iterator[None]:
    try:
        yield
    except TabfraudError as error:
        say("error", str(error))
        sys.exit(error.exit_status)


def _end_with_supervisor() -> None:
    """Input ends when `tabfraud` stops, even if it was killed. The engine then gets a moment to shut down."""
    while os.read(0, 1024):
        pass
    os.kill(os.getpid(), signal.SIGINT)
    time.sleep(GRACE_SECONDS)
    os.killpg(0, signal.SIGKILL)
