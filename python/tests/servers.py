"""Real servers and programs, on free loopback ports."""

import contextlib
import glob
import os
import pwd
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import redis

TESTS = Path(__file__).parent
ROOT = TESTS.parent.parent
BIN = Path(sys.executable).parent


def eventually(condition, within=60):
    deadline = time.monotonic() + within
    while not (result := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.02)
    return result


def together(count, work):
    """Runs `work(0)` to `work(count - 1)`, each on a thread of its own."""
    with ThreadPoolExecutor(count) as threads:
        return list(threads.map(work, range(count)))


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def is_listening(port):
    with socket.socket() as client:
        return client.connect_ex(("127.0.0.1", port)) == 0


def http(port, path, data=None, headers=None):
    request = urllib.request.Request(f"http://127.0.0.1:{port}{path}", data, headers or {})
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request, timeout=60) as response:
        return response.read().decode()


@contextlib.contextmanager
def running(*command, port=None, env=None, stop=signal.SIGKILL, **options):
    """A program in a process group of its own, so that its workers end with it."""
    process = subprocess.Popen(
        [*map(str, command)], env=os.environ | (env or {}), start_new_session=True, text=True, **options
    )
    try:
        if port:
            eventually(lambda: process.poll() is not None or is_listening(port))
            assert process.poll() is None, f"{command[0]} exited"
        yield process
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, stop)
        process.wait()


class Redis:
    def __init__(self):
        self.port = free_port()
        self.url = f"redis://127.0.0.1:{self.port}"
        self.client = redis.Redis(port=self.port, protocol=2)
        self._stack = contextlib.ExitStack()
        self.start()

    def start(self):
        program = os.environ.get("SEAWALL_TEST_REDIS", "redis-server")
        command = [program, "--port", self.port, "--bind", "127.0.0.1", "--save", ""]
        self.process = self._stack.enter_context(running(*command, port=self.port, stdout=subprocess.DEVNULL))

    def stop(self):
        self._stack.close()

    def count(self, name):
        return int(self.client.get(name) or 0)


@contextlib.contextmanager
def memcached():
    port = free_port()
    with running("memcached", "-l", "127.0.0.1", "-p", port, "-u", "nobody", port=port):
        yield f"memcached://127.0.0.1:{port}"


@contextlib.contextmanager
def postgres():
    """Gives the variables that libpq reads."""
    initdb = Path(max(glob.glob("/usr/lib/postgresql/*/bin/initdb"), default=None) or shutil.which("initdb"))
    # PostgreSQL refuses to run as root.
    user = pwd.getpwnam("nobody").pw_uid if os.geteuid() == 0 else None
    with tempfile.TemporaryDirectory() as folder:
        os.chown(folder, user or -1, -1)
        quiet = {"user": user, "cwd": folder, "stdout": subprocess.DEVNULL}
        subprocess.run([initdb, "-D", "data", "-U", "postgres", "-A", "trust", "-E", "UTF8", "-N"], check=True, **quiet)
        port = free_port()
        command = [initdb.with_name("postgres"), "-D", "data", "-p", port, "-h", "127.0.0.1", "-k", folder, "-F"]
        with running(*command, port=port, stop=signal.SIGQUIT, stderr=subprocess.DEVNULL, **quiet):
            variables = {"PGHOST": "127.0.0.1", "PGPORT": str(port), "PGUSER": "postgres", "PGDATABASE": "postgres"}
            ask = [initdb.with_name("pg_isready"), "-q"]
            eventually(lambda: subprocess.run(ask, env=os.environ | variables).returncode == 0)
            yield variables
