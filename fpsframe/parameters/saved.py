"""Parameter files: our TOML, and milk's `.fps`."""

import os
import re
import tomllib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import tomli_w

from .. import drafts
from ..errors import BadFile
from .param import TYPES, Param, Value
from .schema import Schema
from .values import as_text

FORMAT_VERSION = 1
MAX_FILE_BYTES = 8 * 2**20
_OURS = "fpsframe"
_MILK_UNSET = re.compile(r"null(stream|string|fname|fits|exec|dir)?", re.IGNORECASE)

File = str | os.PathLike[str]


class Saved(NamedTuple):
    module: str
    values: dict[str, object]

    def values_for(self, params: Mapping[str, Param]) -> dict[str, object]:
        spelling = _spellings(params)
        values = {spelling.get(key.lower(), key): value for key, value in self.values.items()}
        if len(values) < len(self.values):
            raise BadFile("the file gives a key twice, in upper and in lower case")
        return values


def _spellings(params: Mapping[str, Param]) -> dict[str, str]:
    return {key.lower(): key for key in params}


def read_text(file: File) -> str:
    with open(os.path.expanduser(file), encoding="utf-8-sig") as opened:
        try:
            text = opened.read(MAX_FILE_BYTES + 1)
        except UnicodeDecodeError:
            raise BadFile(f"{file} is not UTF-8 text") from None
    if len(text) > MAX_FILE_BYTES:
        raise BadFile(f"{file} is over the limit of {MAX_FILE_BYTES:,} bytes for such a file")
    return text


def given_values(params: Mapping[str, Param], values: Mapping[str, Value]) -> dict[str, Value]:
    """Those that a user gives: no output and no action."""
    return {
        k: values[k] for k, param in params.items() if param.set_by == "user" and param.is_stored
    }


def write(file: File, name: str, module: str, schema: Schema, values: Mapping[str, Value]) -> None:
    given = given_values(schema.params, values)
    if is_milks(file):
        text = _as_milks(name, schema, given)
    else:
        text = tomli_w.dumps({_OURS: {"format": FORMAT_VERSION, "module": module}} | nested(given))
    with drafts.replacing(file) as draft:
        draft.write_text(text, encoding="utf-8")


def _as_milks(name: str, schema: Schema, values: Mapping[str, Value]) -> str:
    texts = {key: as_text(value) for key, value in values.items()}
    lost = [
        key for key, text in texts.items() if from_milks(text) != text or not text.isprintable()
    ]
    if lost or " " in name:
        raise BadFile(f"milk's format cannot hold {lost[0] if lost else name!r}: save as .toml")
    return "".join(f"{name}.{key} {schema.params[key].type} {texts[key]}\n" for key in texts)


def from_milks(text: str) -> str:
    return "" if _MILK_UNSET.fullmatch(text.strip()) else text.strip()


def nested(values: Mapping[str, object]) -> dict[str, Any]:
    tables: dict[str, Any] = {}
    for key, value in values.items():
        *groups, leaf = key.split(".")
        table = tables
        for group in groups:
            table = table.setdefault(group, {})
        table[leaf] = value
    return tables


def _flattened(table: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, object]]:
    for key, value in table.items():
        if isinstance(value, dict):
            yield from _flattened(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value


def read_toml(file: File) -> dict[str, Any]:
    try:
        return tomllib.loads(read_text(file))
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise BadFile(f"{file} is not valid TOML: {error}") from None


def flat_values(table: Mapping[str, Any]) -> dict[str, object]:
    pairs = list(_flattened(table))
    if len(dict(pairs)) < len(pairs):
        raise BadFile("the file gives a key twice")
    return dict(pairs)


def read(file: File) -> Saved:
    values = flat_values(read_toml(file))
    version = values.pop(f"{_OURS}.format", FORMAT_VERSION)
    if version != FORMAT_VERSION:
        raise BadFile(f"{file} has format {version!r}; this fpsframe reads format {FORMAT_VERSION}")
    module = str(values.pop(f"{_OURS}.module", ""))
    if not values:
        raise BadFile(f"{file} holds no parameters")
    return Saved(module, values)


def is_milks(file: File) -> bool:
    return Path(file).suffix.lower() == ".fps"


def read_milks(
    file: File, params: Mapping[str, Param], renamed: Mapping[str, str]
) -> tuple[dict[str, object], list[str]]:
    """The values that have a counterpart in `params`, and the keys that have none."""
    spelling = _spellings(params) | {old.lower(): new for old, new in renamed.items()}
    values: dict[str, object] = {}
    reasons: list[str] = []
    skipped, owners = [], set()
    lines = read_text(file).splitlines(keepends=True)
    if lines and not lines[-1].endswith("\n") and len(lines[-1].split()) == 2:
        reasons.append(f"it is cut short in line {len(lines)}")
    for number, line in enumerate(lines, 1):
        name, kind, value = (*line.split(maxsplit=2), "", "", "")[:3]
        if not name or name.startswith("#"):
            continue
        owner, _, given = name.partition(".")
        if not given or kind.upper() not in TYPES:
            reasons.append(f"line {number} is not FPS.KEY TYPE VALUE: {line.strip()[:60]!r}")
            continue
        owners.add(owner.lower())
        key, value = spelling.get(given.lower(), ""), from_milks(value)
        if key not in params or params[key].set_by != "user":
            skipped.append(given)
        elif values.setdefault(key, value) != value:
            reasons.append(f"line {number} gives {key} a second, different value")
    if len(owners) > 1:
        reasons.append(f"it holds several FPS: {', '.join(sorted(owners)[:5])}")
    if reasons or not values:
        raise BadFile(
            f"cannot load {file}", reasons[:20] or ["it has none of this FPS's parameters"]
        )
    return values, skipped
