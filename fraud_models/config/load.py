"""Reads a configuration file, with overrides, and words its faults for the user."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, ClassVar, get_args

import yaml
from pydantic import BaseModel, ValidationError

from fraud_models.config.keys import PATH_KEYS, flattened, with_settings
from fraud_models.config.schema import Config
from fraud_models.errors import InputError, suggestion
from fraud_models.storage.location import Location


class _TextLoader(yaml.SafeLoader):
    """Leaves scalars as text for the schema to type: YAML would turn `no` into false and `007` into 7."""

    yaml_implicit_resolvers: ClassVar = {  # type: ignore[misc]
        first: [(tag, pattern) for tag, pattern in resolvers if tag.endswith(":null")]
        for first, resolvers in yaml.SafeLoader.yaml_implicit_resolvers.items()
    }

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        keys = [key.value for key, _ in node.value]
        for key in keys:
            if keys.count(key) > 1:
                raise yaml.YAMLError(f"the key {key!r} is given twice; keep one")
        return super().construct_mapping(node, deep)


def load_config(path: str, overrides: Sequence[str] = ()) -> Config:
    """`overrides` are KEY=VALUE pairs, with dots in the key for sections."""
    file = Location(path)
    if not file.is_file():
        raise InputError(f"There is no configuration file at {path}. `tabfraud init` writes one.")
    settings = _parse(file.read(), path)
    if not isinstance(settings, dict):
        raise InputError(f"{path} must hold keys and values, such as `workdir: runs/payments`.")
    return make_config(settings, overrides, base=file.parent)


def make_config(settings: dict[str, Any], overrides: Sequence[str] = (), *, base: Location) -> Config:
    """Validates `settings`, and starts their relative paths at `base`."""
    for override in overrides:
        apply_override(settings, override)
    try:
        config = Config.model_validate({key: value for key, value in settings.items() if value is not None})
    except ValidationError as error:
        raise InputError("\n".join(_describe(fault) for fault in error.errors())) from None
    given = dict(flattened(config.model_dump()))
    return with_settings(
        config, {key: _resolve(given[key], base) for key in PATH_KEYS if given.get(key) is not None}
    )


def _parse(text: bytes | str, origin: str) -> Any:
    try:
        return yaml.load(text, _TextLoader)
    except yaml.YAMLError as error:
        raise InputError(f"{origin} is not valid YAML: {error}") from None


def apply_override(settings: dict[str, Any], override: str) -> None:
    key, equals, value = override.partition("=")
    if not equals:
        raise InputError(f"--set takes KEY=VALUE, such as search.trials=20, not {override!r}.")
    *sections, name = key.strip().split(".")
    for section in sections:
        settings[section] = settings.get(section) or {}
        settings = settings[section]
        if not isinstance(settings, dict):
            raise InputError(f"--set {key}: {section} is a value, and has no keys under it.")
    settings[name] = _parse(value, f"--set {key}")


def _resolve(path: str, base: Location) -> str:
    path = os.path.expandvars(path)
    if "${" in path:
        raise InputError(f"The path {path} uses an environment variable that is not set. Export it.")
    if "://" in path or Path(path).expanduser().is_absolute():
        return Location(path).uri
    return (base / path).uri


def _keys(section: type[BaseModel], prefix: str = "") -> list[str]:
    keys = []
    for name, field in section.model_fields.items():
        keys.append(prefix + name)
        for kind in (field.annotation, *get_args(field.annotation)):
            if isinstance(kind, type) and issubclass(kind, BaseModel):
                keys += _keys(kind, f"{prefix}{name}.")
    return keys


def _describe(fault: Any) -> str:
    key = ".".join(part for part in fault["loc"] if isinstance(part, str))
    if fault["type"] == "extra_forbidden":
        known = _keys(Config)
        misplaced = [other for other in known if other.split(".")[-1] == key.split(".")[-1]]
        hint = f" Did you mean {misplaced[0]!r}?" if misplaced else suggestion(key, known)
        return f"Unknown key {key!r}.{hint}"
    if fault["type"] == "missing":
        return f"The key {key!r} is required. Add it."
    if fault["type"] == "model_type":
        return f"{key}: this is a section, so it takes keys, not {fault['input']!r}."
    given = f" (got {fault['input']!r})" if isinstance(fault["input"], str) else ""
    return f"{key or 'configuration'}: {fault['msg'].removeprefix('Value error, ')}{given}"
