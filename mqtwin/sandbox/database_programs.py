"""Finds the programs of the database servers that a sandbox can run."""

import functools
import os
import re
import shutil
import subprocess
from pathlib import Path

from mqtwin.connectors.jvm.jars import cache_folder
from mqtwin.sandbox.shape import Store
from mqtwin.schemas.errors import MqtwinError

_PROGRAMS = {
    Store.POSTGRES: {"postgres": "postgres", "initdb": "initdb"},
    Store.MYSQL: {"server": "mysqld"},
    Store.MARIADB: {
        "server": "mariadbd",
        "installer": "mariadb-install-db",
        "installer's helper": "my_print_defaults",
    },
}
_USUAL_PLACES = (
    "usr/lib/postgresql/*/bin",
    "usr/pgsql-*/bin",
    "usr/local/pgsql/bin",
    "usr/local/mysql/bin",
    "usr/sbin",
    "usr/libexec",
    "usr/bin",
)
_INSTALLING = {
    Store.POSTGRES: "`apt install postgresql` or `dnf install postgresql-server`",
    Store.MYSQL: "`apt install mysql-server-core` on Ubuntu, or conda-forge's mysql-server",
    Store.MARIADB: "`apt install mariadb-server-core mariadb-client-core`"
    " or `dnf install mariadb-server`",
}


def installed_folder(store: Store) -> Path:
    """Where `scripts/install-test-programs` puts a server that the system does not offer."""
    return cache_folder() / store


@functools.cache
def find_program(store: Store, role: str) -> str:
    """On PATH, or else in the usual places, of which the newest version comes first."""
    usual = [
        folder
        for pattern in _USUAL_PLACES
        for folder in sorted(Path("/").glob(pattern), key=_version_of, reverse=True)
    ]
    name = _PROGRAMS[store][role]
    for folder in (*map(Path, os.get_exec_path()), installed_folder(store) / "bin", *usual):
        found = shutil.which(name, path=folder)
        if found and not (store == Store.MYSQL and _is_mariadb(found)):
            return found
    raise MqtwinError(
        f"a {store} store needs the program {name}, which is neither on PATH nor in a usual place",
        next_step=f"install it, for example with {_INSTALLING[store]}",
    )


def require_programs(store: Store) -> None:
    for role in _PROGRAMS.get(store, ()):
        find_program(store, role)


def _version_of(folder: Path) -> list[int]:
    return [int(number) for number in re.findall(r"\d+", str(folder))]


def _is_mariadb(program: str) -> bool:
    """MariaDB installs a `mysqld` too."""
    said = subprocess.run([program, "--version"], capture_output=True, text=True, timeout=60)
    return "MariaDB" in said.stdout
