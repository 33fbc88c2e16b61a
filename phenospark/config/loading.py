"""From a YAML file and the command's flags to checked settings."""

import dataclasses
import difflib
import re
import typing
from typing import Any

import yaml
from pydantic import TypeAdapter, ValidationError

from phenospark.config import Settings
from phenospark.errors import InputError

MAX_BYTES = 4_000_000


class TextLoader(yaml.BaseLoader):
    """Keeps every scalar as text, so that the id 007 and the name NO stay as they were typed."""

    def compose_node(self, parent: Any, index: Any) -> Any:
        if self.check_event(yaml.AliasEvent):
            raise yaml.MarkedYAMLError(problem="aliases are not supported", problem_mark=self.get_mark())
        return super().compose_node(parent, index)

    def construct_mapping(self, node: Any, deep: bool = False) -> dict[Any, Any]:
        seen = set()
        for key, _ in node.value:
            if str(key.value) in seen:
                raise yaml.MarkedYAMLError(problem=f"{key.value} is set twice", problem_mark=key.start_mark)
            seen.add(str(key.value))
        return super().construct_mapping(node, deep)


def parse_config(content: bytes, name: str) -> dict[str, Any]:
    if len(content) > MAX_BYTES:
        raise InputError(f"{name}: a config may hold at most {MAX_BYTES:,} bytes")
    try:
        given = yaml.load(content, TextLoader) or {}
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else "?"
        raise InputError(f"{name}, line {line}: {error.problem}") from None
    except (yaml.YAMLError, RecursionError):
        raise InputError(f"{name} is not YAML in UTF-8, or is nested too deeply") from None
    if not isinstance(given, dict):
        raise InputError(f"{name} must hold `setting: value` lines")
    return given


def make_settings(given: dict[str, Any], flags: dict[str, Any] | None = None) -> Settings:
    """Flags are keyed by a setting's dotted path, and win."""
    merged = _tidy(given, Settings, "")
    for path, value in (flags or {}).items():
        section, _, key = path.rpartition(".")
        (merged.setdefault(section, {}) if section else merged)[key] = value
    try:
        return TypeAdapter(Settings).validate_python(merged)
    except ValidationError as error:
        raise InputError("wrong setting " + "; ".join(map(_in_words, error.errors()))) from None


def _in_words(problem: Any) -> str:
    """One of pydantic's errors."""
    is_date = problem["type"].startswith("date_")
    reason = "write the date as YYYY-MM-DD" if is_date else problem["msg"].removeprefix("Value error, ")
    return f"{'.'.join(map(str, problem['loc']))}: {reason}"


def _tidy(value: Any, kind: Any, path: str) -> Any:
    """Settle how people type: key case, an empty value, one item for a list, a keyword's case, a decimal comma."""
    options = typing.get_args(kind) if type(None) in typing.get_args(kind) else (kind,)
    kind = options[0]
    if isinstance(kind, type) and dataclasses.is_dataclass(kind):
        return _tidy_section(value, kind, path)
    if typing.get_origin(kind) is list:
        items = value if isinstance(value, list | tuple) else [value]
        return [_tidy(item, typing.get_args(kind)[0], path) for item in items]
    if isinstance(value, dict) and typing.get_origin(kind) is dict:
        return {name: _tidy(item, typing.get_args(kind)[1], f"{path}{name}.") for name, item in value.items()}
    if isinstance(value, str) and typing.get_origin(kind) is typing.Literal:
        return value.strip().lower()
    if isinstance(value, str) and kind is float and re.fullmatch(r"0,\d+|\d+,\d\d?", value):
        return value.replace(",", ".")
    return value


def _tidy_section(given: Any, kind: type, path: str) -> dict[str, Any]:
    if not isinstance(given, dict):
        raise InputError(f"{path.rstrip('.')} must hold `setting: value` lines")
    kinds = {field.name: field.type for field in dataclasses.fields(kind)}
    tidy = {}
    for typed, value in given.items():
        key = re.sub(r"[\s-]+", "_", typed.strip().lower())
        if key not in kinds:
            near = difflib.get_close_matches(key, kinds, 1)
            hint = f"did you mean {path}{near[0]}?" if near else f"the choices are {', '.join(kinds)}"
            raise InputError(f"unknown setting {path}{typed}: {hint}")
        if value not in (None, "", "~", "null", "Null", "NULL"):
            tidy[key] = _tidy(value, kinds[key], f"{path}{key}.")
    return tidy
