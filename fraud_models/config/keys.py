"""Settings under their dotted keys, as `--set` names them."""

from collections.abc import Iterator, Mapping
from typing import Any

PATH_KEYS = ("workdir", "data.source", "data.outcomes.source", "pretrain.start_from")


def flattened(settings: Mapping[str, Any], section: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in settings.items():
        # The keys of `monotone` are the user's columns, and may hold dots.
        if isinstance(value, dict) and name != "monotone":
            yield from flattened(value, f"{section}{name}.")
        else:
            yield section + name, value


def with_settings[Section](section: Section, settings: Mapping[str, Any]) -> Section:
    """A copy of a configuration with values that need no validation."""
    for key, value in settings.items():
        section = _changed(section, key.split("."), tuple(value) if isinstance(value, list) else value)
    return section


def _changed(section: Any, path: list[str], value: Any) -> Any:
    name, *rest = path
    if isinstance(section, dict):
        return section | {name: value}
    return section.model_copy(update={name: _changed(getattr(section, name), rest, value) if rest else value})
