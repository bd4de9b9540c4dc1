"""A group's folder of `storage`, on a disk or in an object store."""

import contextlib
import os
import re
import shutil
import uuid
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

from deltalake._internal import DeltaFileSystemHandler
from deltalake.exceptions import DeltaError

from mqtwin.schemas.errors import UnavailableError
from mqtwin.schemas.settings import Settings

_COPY_BYTES = 8 << 20


def local_path(location: str) -> Path | None:
    """None for a place that is not on a mounted disk."""
    if location.startswith("file://"):
        return Path(unquote(urlsplit(location).path))
    return None if "://" in location else Path(location)


def storage_options(settings: Settings) -> dict[str, str] | None:
    """For deltalake. Credentials come from the environment or from the machine's role."""
    if local_path(settings.storage):
        return None
    options = {"max_retries": "2", "retry_timeout": "20s"}
    if settings.s3.region:
        options["aws_region"] = settings.s3.region
    if settings.s3.endpoint:
        options["aws_endpoint_url"] = settings.s3.endpoint
        options["allow_http"] = str(settings.s3.endpoint.startswith("http:")).lower()
    return options


def cause_of(failure: Exception) -> str:
    """On one line, without deltalake's colours."""
    return " ".join(re.sub(r"\x1b\[[0-9;]*m", "", str(failure)).split())[-400:]


class Folder:
    """Names are relative, with `/`. A file appears whole or not at all."""

    def __init__(self, settings: Settings, group: str) -> None:
        self.location = settings.folder_of(group)
        self.local = local_path(self.location)
        self._options = storage_options(settings)

    def read(self, name: str) -> bytes | None:
        absent = contextlib.suppress(FileNotFoundError)
        with self._trying("read", name), absent, self._reading(name) as file:
            return bytes(file.read())
        return None

    def write(self, name: str, content: bytes) -> None:
        with self._trying("write", name), self._writing(name) as file:
            file.write(content)

    def download(self, name: str, target: Path) -> None:
        with self._trying("read", name), self._reading(name) as source, target.open("wb") as file:
            shutil.copyfileobj(source, file, _COPY_BYTES)

    def upload(self, source: Path, name: str) -> None:
        with self._trying("write", name), source.open("rb") as file, self._writing(name) as target:
            shutil.copyfileobj(file, target, _COPY_BYTES)

    def times(self, folder: str) -> dict[str, float]:
        """When each file of a folder was written, by its own name."""
        from pyarrow import fs

        with self._trying("list", folder):
            if self.local is None:
                listed = self._remote.get_file_info_selector(folder, True, False)
            else:
                selector = fs.FileSelector(str(self.local / folder), allow_not_found=True)
                listed = fs.LocalFileSystem().get_file_info(selector)
        return {each.base_name: each.mtime.timestamp() for each in listed if each.is_file}

    def delete(self, name: str) -> None:
        with self._trying("delete", name), contextlib.suppress(FileNotFoundError):
            if self.local is None:
                self._remote.delete_file(name)
            else:
                path = self.local / name
                path.with_name(f".{path.name}.crc").unlink(missing_ok=True)  # Hadoop's
                path.unlink()

    @cached_property
    def _remote(self) -> Any:
        """deltalake's own client, as its wrapper for pyarrow cannot write."""
        return DeltaFileSystemHandler(self.location, self._options)

    def _reading(self, name: str) -> Any:
        if self.local is None:
            return contextlib.closing(self._remote.open_input_file(name))
        return (self.local / name).open("rb")

    @contextlib.contextmanager
    def _writing(self, name: str) -> Iterator[Any]:
        if self.local is None:
            stream = self._remote.open_output_stream(name)
            yield stream
            stream.close()  # which makes it appear
            return
        path = self.local / name
        path.parent.mkdir(parents=True, exist_ok=True)
        partial = path.with_name(f"{uuid.uuid4().hex}.partial")
        try:
            with partial.open("wb") as file:
                yield file
                file.flush()
                os.fsync(file.fileno())  # what it replaces may be deleted next
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)

    @contextlib.contextmanager
    def _trying(self, action: str, name: str) -> Iterator[None]:
        try:
            yield
        except (DeltaError, OSError) as failure:
            raise UnavailableError(
                f"cannot {action} {self.location}/{name} ({cause_of(failure)}); check `storage`"
            ) from None
