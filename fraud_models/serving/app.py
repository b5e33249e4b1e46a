"""The ASGI application. docs/serving.md describes its routes."""

import json
import logging
import os
import secrets
import threading
import time
import traceback
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from functools import partial
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.openapi.utils import get_openapi
from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from fraud_models import __version__
from fraud_models.bundle.bundle import Bundle
from fraud_models.errors import InputError, StoreError
from fraud_models.serving import bodies
from fraud_models.serving.metrics import Metrics
from fraud_models.serving.published import Published

TOKEN = "TABFRAUD_TOKEN"
_log = logging.getLogger("tabfraud")

Answer = dict[str, Any]
Handler = Callable[[Bundle, list[Any]], list[Answer]]


def create_app(folder: str | os.PathLike[str], *, store: str | None = None) -> FastAPI:
    """If TABFRAUD_TOKEN is set, every route but /health asks for it."""
    published, token = Published(os.fspath(folder), store), os.environ.get(TOKEN)
    metrics = Metrics(published)

    @asynccontextmanager
    async def following(_: FastAPI) -> AsyncIterator[None]:
        threading.Thread(target=published.follow, args=[stop := threading.Event()], daemon=True).start()
        yield
        stop.set()

    # FastAPI's own pages of documentation load scripts from another host.
    app = FastAPI(title="tabfraud", version=__version__, lifespan=following, openapi_url=None)

    async def answer(request: Request, handle: Handler) -> Response:
        bundle, started, status = published.bundle, time.perf_counter(), 200
        named = {"release": bundle.release}
        body: Answer | list[Answer]
        try:
            _authorise(request, token)
            given = await bodies.read_json(request)
            if isinstance(given, list):
                answers = await run_in_threadpool(handle, bundle, given)
            elif bundle.deriving.past:  # a store may keep it waiting
                answers = await run_in_threadpool(handle, bundle, [given])
            else:  # a thread would cost more than the score
                answers = handle(bundle, [given])
            metrics.count_decisions(answers)
            body = [each | named for each in answers] if isinstance(given, list) else answers[0] | named
        except Exception as error:
            status, message = _refusal(error)
            body = {"error": message} | named
        metrics.count_request(request.scope["route"].path, status, time.perf_counter() - started)
        return _json(body, status, bundle)

    @app.post("/score", openapi_extra=bodies.one_or_many("Payment", "Decision"))
    async def score(request: Request) -> Response:
        """The probability of fraud, and the decision. Nothing is recorded."""
        return await answer(request, _decide)

    @app.post("/explain", openapi_extra=bodies.one_or_many("Payment", "Decision"))
    async def explain(request: Request) -> Response:
        """The same, with the features that raised the score most."""
        return await answer(request, _explain)

    @app.post("/payments", openapi_extra=bodies.one_or_many("Payment", "Recorded"))
    async def record_payments(request: Request) -> Response:
        """Adds payments, blocked or not, to the history. One that is sent twice counts once."""
        return await answer(request, partial(_each, _record_payment))

    @app.post("/outcomes", openapi_extra=bodies.one_or_many("Outcome", "Recorded"))
    async def record_outcomes(request: Request) -> Response:
        """Tells the history whether payments were fraud."""
        return await answer(request, partial(_each, _record_outcome))

    @app.get("/health")
    def health() -> Response:
        """200 if payments can be scored, and 503 if the history store cannot answer."""
        bundle, status = published.bundle, "stale" if published.fault else "ok"
        try:
            bundle.deriving.check_store()
        except StoreError:
            status = "no store"
        body = {"status": status, "name": bundle.name, "release": bundle.release}
        return _json(body, 503 if status == "no store" else 200, bundle)

    @app.get("/metrics")
    def prometheus(request: Request) -> Response:
        _authorise(request, token)
        return metrics.response()

    @app.get("/openapi.json", include_in_schema=False)
    def openapi(request: Request) -> Response:
        _authorise(request, token)
        components: Answer = {"schemas": bodies.schemas(published.bundle)}
        components["securitySchemes"] = {"token": {"type": "http", "scheme": "bearer"}}
        described = get_openapi(title=app.title, version=app.version, routes=app.routes)
        described |= {"components": components, "security": [{"token": []}] if token else []}
        return _json(described, 200, published.bundle)

    @app.exception_handler(HTTPException)
    async def refuse(_: Request, error: HTTPException) -> Response:
        bundle = published.bundle
        return _json({"error": error.detail, "release": bundle.release}, error.status_code, bundle)

    return app


def _authorise(request: Request, token: str | None) -> None:
    if token:
        scheme, _, given = request.headers.get("authorization", "").partition(" ")
        if scheme.lower() != "bearer" or not secrets.compare_digest(given.encode("latin-1"), token.encode()):
            raise HTTPException(401, "Send the header `Authorization: Bearer TOKEN`.")
    elif "origin" in request.headers:  # or any page in a browser on this machine could record outcomes
        raise HTTPException(403, f"A web page may call this server only if it has a token. Set {TOKEN}.")


def _decide(bundle: Bundle, given: list[Any]) -> list[Answer]:
    if len(given) > 1:
        try:
            return bundle.decide([bodies.payment(each, bundle) for each in given]).to_pylist()
        except InputError:
            pass  # one at a time, the error says which payment it is
    return _each(lambda bundle, each: bundle.decide(bodies.payment(each, bundle)), bundle, given)


def _explain(bundle: Bundle, given: list[Any]) -> list[Answer]:
    if len(given) > bodies.MAX_EXPLAINED:
        raise HTTPException(
            413, f"Reasons are slow, so ask for at most {bodies.MAX_EXPLAINED} payments at once."
        )
    return _each(
        lambda bundle, each: bundle.decide(bodies.payment(each, bundle), reasons=True), bundle, given
    )


def _record_payment(bundle: Bundle, given: Any) -> Answer:
    return {"recorded": bundle.record_payment(bodies.payment(given, bundle))}


def _record_outcome(bundle: Bundle, given: Any) -> Answer:
    return {"recorded": bundle.record_outcome(*bodies.outcome(given, bundle))}


def _each(handle: Callable[[Bundle, Any], Answer], bundle: Bundle, given: list[Any]) -> list[Answer]:
    answers = []
    for place, each in enumerate(given):
        try:
            answers.append(handle(bundle, each))
        except InputError as error:
            raise InputError(f"Item {place} of the list: {error}" if len(given) > 1 else str(error)) from None
    return answers


def _refusal(error: Exception) -> tuple[int, str]:
    if isinstance(error, HTTPException):
        return error.status_code, error.detail
    if isinstance(error, InputError | StoreError):
        return 422 if isinstance(error, InputError) else 503, str(error)
    if isinstance(error, ClientDisconnect | UnicodeError):
        return 400, "The body is cut short, or its text is not valid Unicode."
    # An error's own message may quote a payment.
    _log.error(
        "A request failed with %s:\n%s",
        type(error).__name__,
        "".join(traceback.format_tb(error.__traceback__)),
    )
    return 500, "The server failed. Its log says where."


def _json(body: Any, status: int, bundle: Bundle) -> Response:
    headers = {"Tabfraud-Release": bundle.release} | ({"WWW-Authenticate": "Bearer"} if status == 401 else {})
    return Response(json.dumps(body), status, headers, "application/json")
