"""Runs the application in this process."""

import ipaddress
import logging
import os
import socket
from collections.abc import Callable
from contextlib import suppress

import uvicorn

from fraud_models.errors import InputError
from fraud_models.serving.app import TOKEN, create_app


def run_server(
    folder: str, *, host: str, port: int, store: str | None, on_listening: Callable[[str], None]
) -> None:
    """Until SIGINT or SIGTERM, after which it finishes the requests that it has begun."""
    try:
        family, *_, address = socket.getaddrinfo(
            host or None, port, type=socket.SOCK_STREAM, flags=socket.AI_PASSIVE
        )[0]
    except socket.gaierror as error:
        raise InputError(f"--host {host}: {error.strerror}.") from None
    if not (ipaddress.ip_address(address[0]).is_loopback or os.environ.get(TOKEN)):
        raise InputError(f"Other machines can reach {host}, so put a secret token in {TOKEN} first.")
    logging.basicConfig(format="%(asctime)s %(message)s")
    logging.getLogger("tabfraud").setLevel(logging.INFO)
    app = create_app(folder, store=store)
    try:
        listener = socket.create_server(address, family=family)
    except OSError as error:
        raise InputError(
            f"Cannot listen on port {port}: {error.strerror}. Name another with --port."
        ) from None
    on_listening(f"http://{f'[{host}]' if ':' in host else host}:{listener.getsockname()[1]}")
    # An access log would hold whatever a client puts in a URL.
    config = uvicorn.Config(
        app, access_log=False, log_level="warning", timeout_graceful_shutdown=10, ws="none"
    )
    with listener, suppress(KeyboardInterrupt):
        uvicorn.Server(config).run([listener])
