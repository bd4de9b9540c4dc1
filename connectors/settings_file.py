"""Finds and reads the settings file. Every error names the file and the key or the line."""

import logging
import os
import re
from collections import ChainMap
from collections.abc import Hashable, Mapping
from pathlib import Path
from typing import Any

import yaml
from pydantic import ValidationError
from pydantic_core import ErrorDetails

from mqtwin.schemas.errors import SettingsError
from mqtwin.schemas.settings import (
    HooksSettings,
    Login,
    Settings,
    SiteSettings,
    UnknownKeyError,
    UnusableSite,
)

MAX_BYTES = 1 << 20
MAX_VALUES = 100_000


class _Loader(yaml.BaseLoader):
    """Keeps every value as text, so that a site named `no` or a password `007` stays itself."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Hashable, Any]:
        keys = set()
        for key, _ in node.value:
            if str(key.value) in keys:
                problem = f"the key {key.value!r} is given twice"
                raise yaml.MarkedYAMLError(problem=problem, problem_mark=key.start_mark)
            keys.add(str(key.value))
        return super().construct_mapping(node, deep)


def find_settings(given: Path | str | None) -> Path:
    return Path(given or os.environ.get("MQTWIN_CONFIG") or "mqtwin.yaml")


def load_settings(given: Path | str | None = None, *, needed_site: str | None = None) -> Settings:
    """With `needed_site`, only the settings of that site and of Kafka must be usable.

    A mistake in another site, or an unset variable in the storage's settings, then raises only
    when that part is used. So a failover is not stopped by settings that it does not need.
    """
    path = find_settings(given)
    context = {"folder": path.absolute().parent}
    try:
        parsed = _parse(path)
        if needed_site is not None:
            _mark_unusable_sites(parsed, needed_site, context)
            _drop_sections_with_unset_variables(parsed)
            _drop_unusable_hooks(parsed)
        return Settings.model_validate(_expand(parsed, "", [MAX_VALUES]), context=context)
    except ValidationError as invalid:
        # No cause: pydantic's own text quotes the values, and one may be a password.
        raise SettingsError(f"{path}: {_describe_all(invalid)}") from None
    except SettingsError as wrong:
        raise SettingsError(f"{path}: {wrong.reason}", wrong.next_step) from wrong
    except ValueError as wrong:
        raise SettingsError(f"{path}: {wrong}") from wrong
    except RecursionError as too_deep:
        raise SettingsError(f"{path}: it is nested too deeply to be settings") from too_deep


def _entries(section: Any, key: str) -> dict[str, Any]:
    found = section.get(key) if isinstance(section, dict) else None
    return found if isinstance(found, dict) else {}


def _drop_unusable_hooks(parsed: Any) -> None:
    budget = [MAX_VALUES]
    for group, section in _entries(parsed, "groups").items():
        if isinstance(section, dict) and section.get("hooks"):
            try:
                HooksSettings.model_validate(_expand(section["hooks"], "", budget, fills=False))
            except ValidationError as wrong:
                logging.getLogger("mqtwin").warning(
                    "groups.%s.hooks: %s; going on without hooks", group, _describe_all(wrong)
                )
                del section["hooks"]


def _mark_unusable_sites(parsed: Any, needed_site: str, context: dict[str, Path]) -> None:
    budget = [MAX_VALUES]
    for group, section in _entries(parsed, "groups").items():
        sites = _entries(section, "sites")
        for name in sites.keys() - {needed_site}:
            key = f"groups.{group}.sites.{name}"
            try:
                SiteSettings.model_validate(_expand(sites[name], key, budget), context=context)
            except ValueError as wrong:
                fault = str(wrong)
                if isinstance(wrong, ValidationError):
                    fault = f"{key}: {_describe_all(wrong)}"
                sites[name] = UnusableSite.model_validate(
                    {"endpoints": "invalid:1", "password": "-", "fault": fault}
                )


def _drop_sections_with_unset_variables(parsed: Any) -> None:
    """The environment variables of these sections may be set only on the machines of the jobs."""
    for key in ("storage", "s3", "compact", "maintain") if isinstance(parsed, dict) else ():
        try:
            _expand(parsed.get(key), key, [MAX_VALUES])
        except ValueError as wrong:
            logging.getLogger("mqtwin").warning("%s; going on without `%s`", wrong, key)
            del parsed[key]
            if key in ("storage", "s3"):
                parsed["storage"] = "unusable://storage"


def password_of(name: str, site: Login, section: str = "sites") -> str:
    if isinstance(site, UnusableSite):
        raise SettingsError(site.fault)
    if site.password is not None:
        return site.password.get_secret_value()
    try:
        return Path(str(site.password_file)).read_text(encoding="utf-8").strip()
    except (OSError, UnicodeError) as unreadable:
        raise SettingsError(
            f"{section}.{name}.password_file cannot be read: {unreadable}",
            next_step="correct the path, or the file's permissions",
        ) from unreadable


def _parse(path: Path) -> Any:
    try:
        with path.open("rb") as file:
            content = file.read(MAX_BYTES + 1)
    except OSError as unreadable:
        raise SettingsError(
            str(unreadable.strerror),
            next_step="name the settings file with --config or MQTWIN_CONFIG",
        ) from unreadable
    if len(content) > MAX_BYTES:
        raise SettingsError("it is over 1 MiB, so it is not a settings file")
    if pasted := re.search(rb"(?m)^ *(?:[\w.-]+:|-)?\xc2\xa0", content):
        number = content.count(b"\n", 0, pasted.end()) + 1
        raise SettingsError(
            f"line {number}: YAML takes a no-break space for text", next_step="use a plain space"
        )
    # These errors keep no cause: PyYAML's own text quotes the line, which may hold a password.
    try:
        return yaml.load(content, _Loader)
    except yaml.MarkedYAMLError as wrong:
        line = f"line {wrong.problem_mark.line + 1}: " if wrong.problem_mark else ""
        if "'\\t'" in str(wrong.problem):  # PyYAML has no type or field for this case
            raise SettingsError(f"{line}YAML allows no tab here", next_step="use spaces") from None
        raise SettingsError(f"{line}{wrong.problem}") from None
    except yaml.YAMLError:
        raise SettingsError(
            "it is not UTF-8 or UTF-16 text", next_step="save it as UTF-8"
        ) from None


def _expand(value: Any, key: str, budget: list[int], *, fills: bool = True) -> Any:
    """Fill in each ${VARIABLE}, except in a group's hooks.

    `budget` counts down the values, which YAML aliases multiply.
    """
    budget[0] -= 1
    if budget[0] < 0:
        raise ValueError(f"its aliases expand to more than {MAX_VALUES} values")
    if isinstance(value, dict):
        # A key with nothing after it counts as absent.
        is_group = key.startswith("groups.") and "topic" in value
        return {
            name: _expand(
                each,
                f"{key}.{name}".lstrip("."),
                budget,
                fills=fills and not (is_group and name == "hooks"),
            )
            for name, each in value.items()
            if each != ""
        }
    if isinstance(value, list):
        return [_expand(each, key, budget, fills=fills) for each in value]
    return fill_variables(value, key) if fills and isinstance(value, str) else value


def fill_variables(text: str, key: str, more: Mapping[str, str] | None = None) -> str:
    """Raises a ValueError, which names the key, if a variable is not set."""
    variables = ChainMap(dict(more or {}), os.environ)

    def variable(match: re.Match[str]) -> str:
        if match[1] not in variables:
            raise ValueError(f"{key}: the environment variable {match[1]} is not set")
        return variables[match[1]]

    return re.sub(r"\$\{(\w+)\}", variable, text)


def _describe_all(invalid: ValidationError) -> str:
    return "; ".join(_describe(error) for error in invalid.errors()[:5])


def _describe(error: ErrorDetails) -> str:
    path = [str(part) for part in error["loc"] if part != "[key]"]
    cause = error.get("ctx", {}).get("error")
    if isinstance(cause, UnknownKeyError):
        path.append(cause.key)
    problem = "this key is required" if error["type"] == "missing" else str(cause or error["msg"])
    return f"{'.'.join(path)}: {problem}" if path else problem
