"""Runs one hook: a command, with no shell, or a POST of JSON to a URL.

A hook's words, address and headers may be secrets, so a message names only its program or host.
"""

import contextlib
import json
import os
import re
import shutil
import signal
import subprocess
import tempfile
import urllib.error
import urllib.parse
import urllib.request
from collections.abc import Mapping
from http.client import HTTPException

from mqtwin.connectors.settings_file import fill_variables
from mqtwin.schemas.durations import describe_seconds
from mqtwin.schemas.settings import HookSettings

_PREFIX = "MQTWIN_"
_FREE_TEXT = ("error", "text")
_SHOWN_BYTES = 300

Event = Mapping[str, str | int | None]


class HookError(Exception):
    """Says what went wrong with a hook."""


class _NoRedirects(urllib.request.HTTPRedirectHandler):
    """urllib would follow with a GET, which drops the event and passes the headers on."""

    def redirect_request(self, *_: object, **__: object) -> None:
        return None


def run_hook(hook: HookSettings, event: Event) -> None:
    """Raises HookError. A slow webhook can outlast the timeout, which bounds each of its steps."""
    variables = _variables(event)
    if hook.command is not None:
        _run_command(hook, _words(hook, variables), event, variables)
    else:
        _post(hook, _request(hook, variables, event))


def check_hook(hook: HookSettings, event: Event) -> None:
    """Raises HookError if the hook could not even begin on this machine. Runs nothing."""
    if hook.command is None:
        _request(hook, _variables(event), event)
        return
    program = _words(hook, _variables(event))[0]
    if not shutil.which(hook.folder / program if "/" in program else program):
        raise HookError(f"{_name_of(hook)} is no program that can be run here")


def _name_of(hook: HookSettings) -> str:
    """The program as written, also where a variable's setting or a whole line stands for it."""
    return re.split(r"[=\s]", (hook.command or [])[0].get_secret_value())[0]


def _variables(event: Event) -> dict[str, str]:
    return {f"{_PREFIX}{key.upper()}": str(value or "") for key, value in event.items()}


def _filled(text: str, key: str, variables: Mapping[str, str]) -> str:
    """Free text is never pasted in, as the command may be a shell, which reads it by itself."""
    left = {name: f"${{{name}}}" for name in (f"{_PREFIX}{each.upper()}" for each in _FREE_TEXT)}
    try:
        return fill_variables(text, key, {**variables, **left})
    except ValueError as unset:
        raise HookError(str(unset)) from unset


def _words(hook: HookSettings, variables: Mapping[str, str]) -> list[str]:
    return [_filled(each.get_secret_value(), "command", variables) for each in hook.command or ()]


def _run_command(
    hook: HookSettings, words: list[str], event: Event, variables: Mapping[str, str]
) -> None:
    try:
        # A file, since a pipe would stay open for as long as any child of the command lives.
        with tempfile.TemporaryFile() as output:
            child = subprocess.Popen(
                words,
                cwd=hook.folder,
                env={**os.environ, **variables},
                stdin=subprocess.PIPE,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )
            try:
                child.communicate(f"{json.dumps(event)}\n".encode(), hook.timeout)
            except subprocess.TimeoutExpired:  # its text quotes every word
                with contextlib.suppress(ProcessLookupError):
                    os.killpg(child.pid, signal.SIGKILL)
                child.wait()
                limit = describe_seconds(hook.timeout)
                raise HookError(f"{_name_of(hook)} was killed after {limit}") from None
            output.seek(max(output.seek(0, os.SEEK_END) - _SHOWN_BYTES, 0))
            last_words = output.read().decode(errors="replace").strip().splitlines()[-1:]
    except (OSError, ValueError) as failure:  # their text quotes the first word
        reason = getattr(failure, "strerror", None) or type(failure).__name__
        raise HookError(f"{_name_of(hook)} could not be run ({reason})") from None
    if child.returncode:
        raise HookError(": ".join([f"{_name_of(hook)} exited {child.returncode}", *last_words]))


def _request(
    hook: HookSettings, variables: Mapping[str, str], event: Event
) -> urllib.request.Request:
    url = _filled(hook.url.get_secret_value() if hook.url else "", "url", variables).strip()
    headers = {name: _filled(text, "headers", variables) for name, text in hook.headers.items()}
    try:
        parts = urllib.parse.urlsplit(url)
    except ValueError:
        raise HookError("its url is malformed") from None
    if parts.scheme not in ("http", "https") or not parts.hostname:
        raise HookError("its url must begin with https:// or http://")
    if parts.username is not None:
        raise HookError("its url has a login; give that as an Authorization header")
    body = json.dumps(event).encode()
    return urllib.request.Request(url, body, {"Content-Type": "application/json", **headers})


def _post(hook: HookSettings, request: urllib.request.Request) -> None:
    try:
        urllib.request.build_opener(_NoRedirects).open(request, timeout=hook.timeout).close()
    except urllib.error.HTTPError as refusal:
        raise HookError(f"{request.host} answered {refusal.code}") from None
    except OSError as failure:
        reason = getattr(failure, "reason", failure)
        raise HookError(f"{request.host} cannot be reached ({reason})") from None
    except (HTTPException, ValueError) as failure:  # their text quotes the URL or a header
        raise HookError(
            f"the request to {request.host} failed ({type(failure).__name__})"
        ) from None
