"""Makes the keys with which the brokers encrypt bodies. No job or command ever reads one."""

import base64
import hashlib
import secrets
from pathlib import Path

from mqtwin.connectors.certificates import write_secret
from mqtwin.schemas.terms import KEY_SUFFIX


def new_key(folder: Path) -> Path:
    """Write a new key. The file's stem is its id, which the plugin works out in the same way."""
    key = secrets.token_bytes(32)
    path = folder / f"k{hashlib.sha256(key).hexdigest()[:16]}{KEY_SUFFIX}"
    write_secret(path, base64.b64encode(key) + b"\n")
    return path
