"""States and weights as safetensors bytes: no pickle, and equal contents give equal bytes."""

import hashlib
import json
from collections.abc import Mapping

import numpy as np
import safetensors.torch
import torch
from safetensors import SafetensorError
from torch import Tensor, nn

from fraud_models.errors import TabfraudError
from fraud_models.learners.networks.training.optimizer import snapshot
from fraud_models.learners.networks.training.state import State

_PARTS = ("weights", "optimizer", "average", "best")


def dump_state(state: State) -> bytes:
    tensors = {f"{part}/{name}": tensor for part in _PARTS for name, tensor in getattr(state, part).items()}
    progress = json.dumps({"step": state.step, "history": state.history})
    return _dump(tensors | {"progress": _as_tensor(progress.encode())})


def load_state(data: bytes) -> State:
    tensors = _load(data)
    if "progress" not in tensors:
        raise TabfraudError("The checkpoint holds weights only, so training cannot resume from it.")
    progress = json.loads(tensors.pop("progress").numpy().tobytes())
    parts: dict[str, dict[str, Tensor]] = {part: {} for part in _PARTS}
    for key, tensor in tensors.items():
        part, name = key.split("/")
        parts[part][name] = tensor
    return State(step=progress["step"], history=progress["history"], **parts)


def dump_weights(module: nn.Module) -> bytes:
    return _dump(module.state_dict())


def load_weights(
    module: nn.Module, data: bytes, rows: Mapping[str, tuple[list[int], list[int]]] = {}
) -> None:
    """Of a tensor that is named in `rows`, only the first list's rows are taken, and put in the second's places."""
    tensors, own = _load(data), snapshot(module.state_dict())
    for name, (saved, places) in rows.items():
        own[name][places] = tensors[name][saved]
        tensors[name] = own[name]
    found, wanted = ({(k, v.shape) for k, v in each.items()} for each in (tensors, own))
    if found != wanted:
        raise TabfraudError(
            f"The saved weights belong to another network (at {min(found ^ wanted)[0]}). Train again."
        )
    module.load_state_dict(tensors)


def _dump(tensors: dict[str, Tensor]) -> bytes:
    tensors = snapshot(tensors)
    return safetensors.torch.save(tensors | {"checksum": _checksum(tensors)})


def _load(data: bytes) -> dict[str, Tensor]:
    try:
        tensors = safetensors.torch.load(data)
    except SafetensorError as error:
        raise TabfraudError(f"The checkpoint is damaged ({error}). Delete it and train again.") from error
    checksum = tensors.pop("checksum", None)
    if checksum is None or not torch.equal(checksum, _checksum(tensors)):
        raise TabfraudError("The checkpoint is damaged (wrong checksum). Delete it and train again.")
    return tensors


def _checksum(tensors: dict[str, Tensor]) -> Tensor:
    """safetensors checks a file's layout, but would not notice a changed value."""
    return _as_tensor(hashlib.sha256(safetensors.torch.save(tensors)).digest())


def _as_tensor(data: bytes) -> Tensor:
    return torch.tensor(np.frombuffer(data, np.uint8))
