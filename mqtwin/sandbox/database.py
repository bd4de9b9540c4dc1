"""The database server of a sandbox's site that has a JDBC store."""

import json
import os
import pwd
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path
from typing import Self
from xml.sax.saxutils import quoteattr

from mqtwin.sandbox.database_programs import find_program
from mqtwin.sandbox.shape import Store, fill
from mqtwin.schemas.errors import MqtwinError

NAME = "activemq"
"""Of the database, and of its user."""

_SETTINGS = "database.json"
_DRIVERS = {
    Store.POSTGRES: ("org.postgresql.Driver", "postgresql", ""),
    Store.MYSQL: (
        "com.mysql.cj.jdbc.Driver",
        "mysql",
        "?sslMode=DISABLED&allowPublicKeyRetrieval=true&useLocalSessionState=true",
    ),
    Store.MARIADB: ("org.mariadb.jdbc.Driver", "mariadb", ""),
}
_COLLATIONS = {Store.MYSQL: "utf8mb4_0900_bin", Store.MARIADB: "utf8mb4_nopad_bin"}

# PostgreSQL refuses to run as root, and another user may have no way into the sandbox's folder.
# So the server gets its folder already open, and names it by that descriptor.
_OPEN_HOME = ["sh", "-c", 'exec 9<. && cd / && exec "$@"', "sh"]
_OPENED_HOME = "/proc/self/fd/9"


@dataclass(frozen=True)
class Database:
    home: Path
    store: Store
    port: int
    password: str

    @classmethod
    def read(cls, home: Path) -> Self | None:
        """None if the folder holds no database."""
        if not (home / _SETTINGS).is_file():
            return None
        saved = json.loads((home / _SETTINGS).read_text(encoding="utf-8"))
        return cls(home, Store(saved["store"]), saved["port"], saved["password"])

    def write(self) -> None:
        self.home.mkdir(mode=0o700, parents=True, exist_ok=True)
        saved = {"store": self.store, "port": self.port, "password": self.password}
        (self.home / _SETTINGS).write_text(json.dumps(saved), encoding="utf-8")
        if self.store == Store.POSTGRES:
            (self.home / "password").write_text(self.password, encoding="utf-8")
        else:
            collation = _COLLATIONS[self.store]
            options = fill("mysql.cnf", port=self.port, collation=collation)
            (self.home / "my.cnf").write_text(options, encoding="utf-8")
            first = fill("mysql.sql", user=NAME, password=self.password, collation=collation)
            (self.home / "start.sql").write_text(first, encoding="utf-8")

    @property
    def url(self) -> str:
        _, scheme, options = _DRIVERS[self.store]
        return f"jdbc:{scheme}://127.0.0.1:{self.port}/{NAME}{options}"

    def data_source_xml(self) -> str:
        driver, url = _DRIVERS[self.store][0], quoteattr(self.url)
        return fill("data-source.xml", driver=driver, url=url, user=NAME, password=self.password)

    def is_up(self, output: str) -> bool:
        return "ready to accept connections" in output or "ready for connections" in output

    def command(self) -> list[str]:
        """To be run in `home`. Creates the database's files first, if there are none."""
        if not (self.home / "data").exists():
            self._create_files()
        if self.store == Store.POSTGRES:
            listening = ["-h", "127.0.0.1", "-p", str(self.port), "-k", ""]
            # Shared memory in files is deleted with the sandbox, even after kill -9.
            in_files = ["-c", "dynamic_shared_memory_type=mmap"]
            return self._postgres("postgres", "data", *listening, *in_files)
        start = f"--init-file={self.home / 'start.sql'}"
        return self._mysql("server", "data", start)

    def _create_files(self) -> None:
        """In another folder at first, so that an interrupted start leaves no half of a database."""
        shutil.rmtree(self.home / "new", ignore_errors=True)
        if self.store == Store.POSTGRES:
            if os.geteuid() == 0:
                for path in (self.home, self.home / "password"):
                    shutil.chown(path, "nobody")
            login = ["-U", NAME, "--auth=scram-sha-256", f"--pwfile={_OPENED_HOME}/password"]
            self._run(self._postgres("initdb", "new", *login, "-E", "UTF8", "--no-locale", "-N"))
            single = self._postgres("postgres", "new", "postgres", mode="--single")
            self._run(single, f"CREATE DATABASE {NAME}\n")
        elif self.store == Store.MYSQL:
            self._run(self._mysql("server", "new", "--initialize"))
        else:
            # The script splits its arguments at spaces, so it gets only relative paths.
            script = [find_program(self.store, "installer"), "--no-defaults", "--datadir=./new"]
            self._run(
                [*script, "--skip-test-db", "--skip-name-resolve", "--innodb-log-file-size=8M"]
            )
        (self.home / "new").rename(self.home / "data")

    def _postgres(self, program: str, folder: str, *options: str, mode: str = "") -> list[str]:
        as_nobody = []
        if os.geteuid() == 0:
            user = pwd.getpwnam("nobody")
            ids = [f"--reuid={user.pw_uid}", f"--regid={user.pw_gid}"]
            as_nobody = ["setpriv", *ids, "--clear-groups"]
        first = [find_program(self.store, program), *filter(None, [mode])]
        return [*_OPEN_HOME, *as_nobody, *first, "-D", f"{_OPENED_HOME}/{folder}", *options]

    def _mysql(self, program: str, folder: str, *options: str) -> list[str]:
        return [
            find_program(self.store, program),
            f"--defaults-file={self.home / 'my.cnf'}",
            f"--datadir={self.home / folder}",
            *(["--user=root"] if os.geteuid() == 0 else []),
            *options,
        ]

    def _run(self, command: list[str], typed: str = "") -> None:
        done = subprocess.run(command, cwd=self.home, input=typed, capture_output=True, text=True)
        if done.returncode != 0:
            last_lines = " ".join((done.stderr or done.stdout).strip().splitlines()[-3:])
            raise MqtwinError(
                f"could not create a {self.store} database in {self.home} ({last_lines})",
                next_step="check that server's installation, and the room on the disk",
            )
