"""Real servers, workers and signals."""

import os
import signal
import subprocess
import sys
import textwrap

import celery
import pytest
from servers import BIN, TESTS, eventually, free_port, http, running, together

PROGRAMS = TESTS / "programs"


@pytest.fixture
def env(redis):
    return {"STORE": redis.url, "PYTHONPATH": str(PROGRAMS)}


def python(source, env):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    return running(sys.executable, "-u", "-c", textwrap.dedent(source), env=env, **pipes)


def finish(process):
    output, errors = process.communicate(timeout=120)
    assert (process.returncode, errors) == (0, "")
    return output.strip()


def check_workers(redis, ask, write):
    """`ask(id)` gives the process id and the value from each of several reads at once."""
    assert {value for _, value in ask(2)} == {"0"}
    assert redis.count("loads:2") == 1
    write(1)
    up_to_date = set()

    def all_have_seen_the_write():
        up_to_date.update(pid for pid, value in ask(1) if value == "1")
        return len(up_to_date) == 4

    eventually(all_have_seen_the_write)
    assert redis.count("loads:1") == 2


GUNICORN = "gunicorn --preload --no-control-socket --workers 4 --bind 127.0.0.1:{port} app:application"


@pytest.mark.parametrize(
    "command",
    [
        GUNICORN,
        f"{GUNICORN} --worker-class gevent",
        "uwsgi --master -p 4 --http-socket 127.0.0.1:{port} -w app -H {venv}",
    ],
    ids=["gunicorn", "gunicorn-gevent", "uwsgi"],
)
def test_a_web_server_forks_after_the_first_use(redis, env, command):
    port = free_port()
    program, *arguments = command.format(port=port, venv=sys.prefix).split()
    with running(BIN / program, *arguments, port=port, env=env | {"PRELOAD": "1"}):
        check_workers(
            redis,
            ask=lambda id: together(16, lambda _: http(port, f"/read/{id}").split()),
            write=lambda id: http(port, f"/write/{id}"),
        )


def test_celery_forks_after_the_first_use(redis, env):
    queue = celery.Celery(broker=f"{redis.url}/1")

    def ask(id):
        for _ in range(16):
            queue.send_task("read", [id])
        eventually(lambda: redis.client.llen("answers") == 16)
        return [answer.decode().split() for answer in redis.client.lpop("answers", 16)]

    def write(id):
        with python(f"import app; app.write({id})", env) as writer:
            finish(writer)

    command = "-A tasks worker --pool prefork --concurrency 4 --without-mingle --without-gossip"
    with running(BIN / "celery", *command.split(), env=env | {"PRELOAD": "1"}):
        check_workers(redis, ask, write)


@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
def test_multiprocessing(redis, env, method):
    source = f"""
        import multiprocessing, warnings, app
        warnings.simplefilter("ignore", DeprecationWarning)
        app.row(1), app.row(1)
        with multiprocessing.get_context("{method}").Pool(3) as pool:
            app.write(1)
            print(pool.map(app.row, [1, 1, 1, 2, 2, 2], chunksize=1))
    """
    with python(source, env) as process:
        assert finish(process) == "[1, 1, 1, 0, 0, 0]"
    assert (redis.count("loads:1"), redis.count("loads:2")) == (2, 1)


def test_forks_amid_busy_threads_and_inside_a_loader(env):
    source = """
        import itertools, os, threading, warnings, app
        warnings.simplefilter("ignore", DeprecationWarning)
        echo = app.wall.cached(ttl=60, name="echo", wait=60)(lambda n: n)
        threading.Thread(target=lambda: [echo(n) for n in itertools.count()], daemon=True).start()
        fork = app.wall.cached(ttl=60, name="fork")(lambda n: os.fork())
        for n in range(30):
            if (child := fork(n)) == 0:
                os._exit(echo(-n) != -n)
            assert os.waitpid(child, 0)[1] == 0
            assert fork(n) == child
    """
    with python(source, env) as process:
        finish(process)


def test_greenlets_wait_without_stalling_the_hub(redis, env):
    source = """
        from gevent import monkey
        monkey.patch_all()
        import gevent, app
        print(sum(it.get() == 0 for it in [gevent.spawn(app.row, 1) for _ in range(100)]))
    """
    with python(source, env) as process:
        assert finish(process) == "100"
    assert redis.count("loads:1") == 1


HOLD_THE_KEY = """
    import app, ctypes
    @app.wall.cached(ttl=600, name="slow", timeout=600)
    def slow():
        print("loading")
        {load}
        return "first"
    slow()
"""
WAIT_FOR_THE_KEY = """
    import app
    slow = app.wall.cached(ttl=600, name="slow", timeout=600)(lambda: "second")
    print("ready")
    input()
    print(slow())
"""


def test_ctrl_c_ends_a_wait(redis, env):
    with python(HOLD_THE_KEY.format(load="input()"), env) as holder, python(WAIT_FOR_THE_KEY, env) as waiter:
        assert holder.stdout.readline() == "loading\n"
        connections = redis.client.info()["total_connections_received"]
        print(file=waiter.stdin, flush=True)
        eventually(lambda: redis.client.info()["total_connections_received"] > connections)
        os.kill(waiter.pid, signal.SIGINT)
        _, errors = waiter.communicate(timeout=60)
        assert errors.endswith("KeyboardInterrupt\n")
        assert "operation.wait()" in errors


def test_a_loader_that_holds_the_gil_keeps_its_lease(env):
    with python(WAIT_FOR_THE_KEY, env) as waiter:
        assert waiter.stdout.readline() == "ready\n"
        # A call through `PyDLL` doesn't release the GIL.
        with python(HOLD_THE_KEY.format(load="ctypes.PyDLL(None).sleep(5)"), env) as holder:
            assert holder.stdout.readline() == "loading\n"
            print(file=waiter.stdin, flush=True)
            assert finish(waiter) == "first"


INVALIDATE_AND_EXIT = """
    import multiprocessing, app, seawall
    def main():
        app.row(1)
        app.database.execute_command("ACL SETUSER default -del -unlink -@scripting")
        try:
            app.row.invalidate(1)
        except seawall.StoreUnavailable:
            print("pending")
    {run}
"""


@pytest.mark.parametrize("run", ["main()", "multiprocessing.get_context('fork').Process(target=main).start()"])
def test_an_exit_waits_for_pending_invalidations(redis, env, run):
    with python(INVALIDATE_AND_EXIT.format(run=run), env) as process:
        assert process.stdout.readline() == "pending\n"
        assert redis.client.exists("sw:app.row:1")
        redis.client.execute_command("ACL SETUSER default +@all")
        assert process.wait() == 0
    assert not redis.client.exists("sw:app.row:1")


def test_an_exit_says_so_if_an_invalidation_never_landed(env):
    with python(INVALIDATE_AND_EXIT.format(run="main()"), env) as process:
        assert "never landed" in process.communicate(timeout=60)[1]


def test_a_wall_starts_no_thread_until_it_is_used(env):
    with python("import os, app; print(len(os.listdir('/proc/self/task')))", env) as process:
        assert finish(process) == "1"
