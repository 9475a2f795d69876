"""A real PostgreSQL of the test run's own. `make test` installs it."""

import os
import shlex
import shutil
import socket
import subprocess
import tempfile
import time
import uuid
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from signal import SIGINT, SIGQUIT

import psycopg

PASSWORD = "hunter2-of-the-tests"


def _programs():
    # Debian keeps the server's programs off the PATH.
    found = [*sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"), reverse=True), shutil.which("initdb")]
    if not found[0]:
        raise RuntimeError("PostgreSQL is not installed. Run tests/prerequisites.sh postgres")
    return Path(found[0]).resolve().parent


class Database:
    """One database of a server, for a test to prepare and to read."""

    def __init__(self, port, name):
        self.url = f"postgresql://thalweg:{PASSWORD}@127.0.0.1:{port}/{name}"

    def connect(self, **options):
        return psycopg.connect(self.url, connect_timeout=30, **options)

    def __call__(self, statement, *parameters):
        """Runs and commits a statement, and returns its rows."""
        with self.connect(autocommit=True) as connection:
            cursor = connection.execute(statement, parameters or None)
            return cursor.fetchall() if cursor.description else []


class Postgres:
    """A context manager for a server on a free port, with its data in a temporary folder."""

    def __init__(self, *, fsync=False):
        """Without `fsync` it still outlives a crash of its own, though not one of the machine."""
        self._settings = [] if fsync else ["-c", "fsync=off"]
        self._programs = _programs()
        self._folder = Path(tempfile.mkdtemp(prefix="thalweg-postgres-"))
        # It refuses to run as root.
        self._user = {"user": "postgres", "group": "postgres", "extra_groups": []} if os.geteuid() == 0 else {}
        self._process = None
        with closing(socket.create_server(("127.0.0.1", 0))) as free:
            self.port = free.getsockname()[1]
        self._admin = Database(self.port, "postgres")

    def __enter__(self):
        try:
            (self._folder / "password").write_text(PASSWORD)
            if self._user:
                shutil.chown(self._folder, "postgres")
            options = shlex.split("-D data -U thalweg --pwfile password -A scram-sha-256 -E UTF8 --no-locale --no-sync")
            made = subprocess.run(
                [self._programs / "initdb", *options], cwd=self._folder, capture_output=True, text=True, **self._user
            )
            assert made.returncode == 0, made.stderr
            self.start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *exception):
        self.stop(crash=True)
        shutil.rmtree(self._folder)

    @property
    def pid(self):
        return self._process.pid

    @contextmanager
    def database(self):
        """Gives an empty database, and drops it afterwards."""
        self._admin(f"CREATE DATABASE {(name := f'test_{uuid.uuid4().hex[:10]}')}")
        yield Database(self.port, name)
        self._admin(f"DROP DATABASE {name} WITH (FORCE)")

    def start(self):
        """Returns once it takes connections."""
        argv = [self._programs / "postgres", "-D", "data", "-h", "127.0.0.1", "-p", str(self.port), "-k", ""]
        with (log := self._folder / "log").open("ab") as output:
            self._process = subprocess.Popen(
                [*argv, *self._settings], cwd=self._folder, stdout=output, stderr=output, **self._user
            )
        deadline = time.monotonic() + 120
        while self._process.poll() is None and time.monotonic() < deadline:
            with suppress(psycopg.OperationalError):
                self._admin("SELECT 1")
                return
            time.sleep(0.05)
        raise RuntimeError(f"PostgreSQL did not start:\n{log.read_text()[-2000:]}")

    def stop(self, *, crash=False):
        """With `crash`, it writes nothing more, and has to recover at its next start."""
        if self._process and self._process.poll() is None:
            self._process.send_signal(SIGQUIT if crash else SIGINT)
            self._process.wait(120)
