"""What requests hold: their checks, and their schemas for OpenAPI."""

import json
from typing import Any

from starlette.exceptions import HTTPException
from starlette.requests import Request

from fraud_models.bundle.bundle import Bundle
from fraud_models.errors import InputError
from fraud_models.evaluation.decisions.policy import DECISIONS

MAX_BYTES = 4 * 2**20
MAX_EXPLAINED = 100  # payments in one request


async def read_json(request: Request) -> Any:
    too_large = HTTPException(413, f"The body is over {MAX_BYTES:,} bytes. Send fewer payments at once.")
    if int(request.headers.get("content-length", 0)) > MAX_BYTES:
        raise too_large
    body = bytearray()
    async for part in request.stream():
        body += part
        if len(body) > MAX_BYTES:
            raise too_large
    try:
        return json.loads(body)
    except (ValueError, RecursionError) as error:
        raise HTTPException(400, f"The body is not JSON: {error}.") from None


def payment(given: Any, bundle: Bundle) -> dict[str, Any]:
    """Without the lists and objects that the model does not read. Those that it does read are an error."""
    if not isinstance(given, dict):
        raise InputError("A payment must be a JSON object, with a field for each column.")
    if nested := [name for name, value in given.items() if isinstance(value, list | dict)]:
        if read := [name for name in nested if name.strip() in (*bundle.columns, bundle.id_column)]:
            raise InputError(f"The field {read[0]!r} must hold one value, not a list or an object.")
        return {name: value for name, value in given.items() if name not in nested}
    return given


def outcome(given: Any, bundle: Bundle) -> tuple[Any, bool, Any]:
    """The arguments of `record_outcome`."""
    if not isinstance(given, dict):
        raise InputError("An outcome must be a JSON object, with the fields 'payment' and 'is_fraud'.")
    if unknown := given.keys() - _OUTCOME["properties"].keys():
        raise InputError(
            f"An outcome has no field {min(unknown)!r}, only 'payment', 'is_fraud' and 'known_at'."
        )
    if not isinstance(named := given.get("payment"), dict | str | int):
        raise InputError("The field 'payment' must hold the payment's id, or the payment itself.")
    if given.get("is_fraud") not in (True, False):
        raise InputError("The field 'is_fraud' must be true or false.")
    if isinstance(given.get("known_at"), list | dict):
        raise InputError("The field 'known_at' must hold one time.")
    return (
        payment(named, bundle) if isinstance(named, dict) else named,
        given["is_fraud"],
        given.get("known_at"),
    )


def schemas(bundle: Bundle) -> dict[str, Any]:
    kinds = {"number": ["number", "string", "boolean", "null"], "time": ["string", "number"]}
    fields = {
        each["name"]: {
            "type": kinds.get(each["kind"], ["string", "number", "boolean", "null"]),
            "title": each["kind"],
        }
        for each in bundle.manifest["inputs"]
    }
    release = {"release": {"type": "string"}}
    decided = {
        "score": {"type": "number"},
        "decision": {"enum": list(DECISIONS)},
        "reasons": {"type": "object"},
    }
    if bundle.let_through:
        decided |= {"let_through": {"type": "boolean"}, "label_probability": {"type": "number"}}
    return {
        "Payment": {"type": "object", "properties": fields, "required": bundle.columns},
        "Decision": {
            "type": "object",
            "properties": decided | release,
            "required": ["score", "decision", "release"],
        },
        "Outcome": _OUTCOME,
        "Recorded": {"type": "object", "properties": {"recorded": {"type": "boolean"}} | release},
        "Error": {"type": "object", "properties": {"error": {"type": "string"}} | release},
    }


def one_or_many(given: str, answered: str) -> dict[str, Any]:
    """The OpenAPI operation that takes an object and gives an object, or takes a list and gives a list."""

    def content(name: str, *, listed: bool = True) -> dict[str, Any]:
        one = {"$ref": f"#/components/schemas/{name}"}
        schema = {"oneOf": [one, {"type": "array", "items": one}]} if listed else one
        return {"description": name, "content": {"application/json": {"schema": schema}}}

    responses = {"200": content(answered), "default": content("Error", listed=False)}
    return {"requestBody": content(given) | {"required": True}, "responses": responses}


_OUTCOME: dict[str, Any] = {
    "type": "object",
    "properties": {
        "payment": {"type": ["string", "integer", "object"]},
        "is_fraud": {"type": "boolean"},
        "known_at": {"type": ["string", "number", "null"]},
    },
    "required": ["payment", "is_fraud"],
}
