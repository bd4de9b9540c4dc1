"""`storage`, or a group's folder in it, on a disk or in an object store."""

import contextlib
import os
import re
import shutil
import uuid
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import unquote, urlsplit

from mqtwin.schemas.errors import UnavailableError
from mqtwin.schemas.settings import Settings

_COPY_BYTES = 8 << 20


def local_path(location: str) -> Path | None:
    """None for a place that is not on a mounted disk."""
    if location.startswith("file://"):
        return Path(unquote(urlsplit(location).path))
    return None if "://" in location else Path(location)


def storage_options(settings: Settings) -> dict[str, str] | None:
    """deltalake's options for S3. Credentials come from the AWS SDK's default chain."""
    if local_path(settings.storage):
        return None
    options = {"max_retries": "2", "retry_timeout": "20s", "conditional_put": "etag"}
    if settings.s3.region:
        options["aws_region"] = settings.s3.region
    if settings.s3.endpoint:
        options["aws_endpoint_url"] = settings.s3.endpoint
        options["allow_http"] = str(settings.s3.endpoint.startswith("http:")).lower()
    return options


def cause_of(failure: Exception) -> str:
    """The end of a failure's text, on one line and without deltalake's colour codes."""
    return " ".join(re.sub(r"\x1b\[[0-9;]*m", "", str(failure)).split())[-400:]


class Listed(NamedTuple):
    size_bytes: int
    modified_seconds: float


class Folder:
    """Names are relative, with `/`. A file appears whole or not at all.

    `pyarrow.fs` does the work, except for writes to a disk, which it neither syncs nor makes
    atomic.
    """

    def __init__(self, settings: Settings, group: str | None = None) -> None:
        self.location = settings.storage if group is None else f"{settings.storage}/{group}"
        self.local = local_path(self.location)
        self._s3 = settings.s3

    def read(self, name: str) -> bytes | None:
        absent = contextlib.suppress(FileNotFoundError)
        with self._trying("read", name), absent, self._files.open_input_file(name) as file:
            return bytes(file.read())
        return None

    def read_end(self, name: str, size_bytes: int) -> bytes:
        with self._trying("read", name), self._files.open_input_file(name) as file:
            return bytes(file.read_at(size_bytes, max(file.size() - size_bytes, 0)))

    def write(self, name: str, content: bytes, *, is_durable: bool = True) -> None:
        """A file that is written anew every few seconds need not wait for the disk."""
        with self._trying("write", name), self._writing(name, is_durable) as file:
            file.write(content)

    def download(self, name: str, target: Path) -> None:
        with self._trying("read", name), self._files.open_input_file(name) as source:
            source.download(str(target), _COPY_BYTES)

    def upload(self, source: Path, name: str) -> None:
        with self._trying("write", name), source.open("rb") as file, self._writing(name) as target:
            shutil.copyfileobj(file, target, _COPY_BYTES)

    def listing(self, folder: str) -> dict[str, Listed]:
        """The files in a folder, by their own names."""
        from pyarrow import fs

        with self._trying("list", folder):
            listed = self._files.get_file_info(fs.FileSelector(folder, allow_not_found=True))
        files = (each for each in listed if each.is_file)
        return {each.base_name: Listed(each.size, each.mtime.timestamp()) for each in files}

    def delete(self, name: str) -> None:
        with self._trying("delete", name), contextlib.suppress(FileNotFoundError):
            self._files.delete_file(name)

    @cached_property
    def _files(self) -> Any:
        from pyarrow import fs

        if self.local is not None:
            return fs.SubTreeFileSystem(str(self.local), fs.LocalFileSystem())
        scheme, _, path = self.location.partition("://")
        if scheme not in ("s3", "s3a"):
            other, path = fs.FileSystem.from_uri(self.location)
            return fs.SubTreeFileSystem(path, other)
        s3 = fs.S3FileSystem(
            region=self._s3.region,
            endpoint_override=self._s3.endpoint or os.environ.get("AWS_ENDPOINT_URL"),
            request_timeout=20,
        )
        return fs.SubTreeFileSystem(path, s3)

    @contextlib.contextmanager
    def _writing(self, name: str, is_durable: bool = True) -> Iterator[Any]:
        if self.local is None:
            with self._files.open_output_stream(name, compression=None) as stream:
                yield stream
            return
        path = self.local / name
        path.parent.mkdir(parents=True, exist_ok=True)
        partial = path.with_name(f"{uuid.uuid4().hex}.partial")
        try:
            with partial.open("wb") as file:
                yield file
                file.flush()
                if is_durable:
                    os.fsync(file.fileno())  # what it replaces may be deleted next
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)

    @contextlib.contextmanager
    def _trying(self, action: str, name: str) -> Iterator[None]:
        try:
            yield
        except (OSError, ValueError) as failure:
            raise UnavailableError(
                f"cannot {action} {self.location}/{name} ({cause_of(failure)})",
                next_step="check `storage`",
            ) from failure
