"""What each cache does while something goes wrong. Each drill gives its findings by their labels."""

import signal
import statistics
import time

from fleet import CACHES, CALLERS, PROCESSES, ROWS, Fleet
from servers import eventually

EVERYONE = PROCESSES * CALLERS


def count(reads, value):
    return sum(read.value == value for read in reads)


def stampede(cache):
    with Fleet(cache, delay=0.5) as fleet:
        reads, delays = [], []
        for id in range(5):
            # The load's length varies, so that it doesn't fall into step with anyone's polling.
            fleet.origin.delay.value += 0.017
            reads += fleet.read(lambda _, id=id: [id])
            delays.append(max(read.ended for read in reads) - fleet.origin.answered.value)
        return {
            "Loads, for 5 keys": fleet.origin.loads.value,
            "Last waiter after the origin answers, median ms": 1e3 * statistics.median(delays),
            "Errors": count(reads, "error"),
        }


def slow_load(cache):
    with Fleet(cache, delay=12) as fleet:
        before = fleet.server.client.info()["total_commands_processed"]
        reads = fleet.read(lambda _: [1])
        return {
            "Loads of 12 s": fleet.origin.loads.value,
            "Store commands": fleet.server.client.info()["total_commands_processed"] - before,
            "Errors": count(reads, "error"),
        }


def killed_holder(cache):
    with Fleet(cache, delay=1) as fleet:
        fleet.pipes[0].send(([[1]], 0, 60))
        eventually(lambda: fleet.origin.loads.value)
        fleet.processes[0].kill()
        killed, reads = time.monotonic(), fleet.read(lambda _: [1], pipes=fleet.pipes[1:])
        return {
            "With a load of 1 s, all are answered after, s": max(read.ended for read in reads) - killed,
            "Errors": count(reads, "error"),
        }


def write_race(cache):
    with Fleet(cache, delay=0.5) as fleet:
        fleet.pipes[0].send(([[1]], 0, 60))
        eventually(lambda: fleet.origin.loads.value)
        fleet.origin.version.value, fleet.origin.delay.value = 1, 0
        fleet.pipes[1].send(("invalidate", 1))
        fleet.pipes[1].recv(), fleet.pipes[0].recv()
        reads = fleet.read(lambda _: [1], span=3)
        return {"Reads in the 3 s after that load": len(reads), "Those that gave the old value": count(reads, "v0")}


def penetration(cache):
    with Fleet(cache, delay=0, filter=lambda: range(ROWS)) as fleet:
        reads = fleet.read(lambda caller: range(ROWS + caller, ROWS + 20_000, EVERYONE))
        return {"Loads for 20,000 absent ids": fleet.origin.loads.value, "Errors": count(reads, "error")}


def cold_start(cache):
    with Fleet(cache, delay=0.2) as fleet:
        began, reads = time.monotonic(), fleet.read(lambda caller: range(caller, 2000, EVERYONE))
        return {
            "Most loads at once, for 2,000 cold keys of 200 ms": fleet.origin.most_running.value,
            "All are answered after, s": max(read.ended for read in reads) - began,
            "Errors": count(reads, "error"),
        }


def store_lost(cache, how):
    """Half of the keys were read before, so a cache with local copies has both kinds to answer."""
    with Fleet(cache, delay=0.02) as fleet:
        fleet.read(lambda caller: [caller % CALLERS])
        fleet.origin.loads.value = 0
        fleet.server.process.send_signal(how)
        reads = fleet.read(lambda caller: [(caller + step) % 100 for step in range(100)], span=3, patience=5)
        return {
            "Reads of 100 keys in 3 s": len(reads),
            "Errors, or no answer in 5 s": count(reads, "error"),
            "Loads": fleet.origin.loads.value,
        }


DRILLS = {
    "stampede": stampede,
    "slow-load": slow_load,
    "killed-holder": killed_holder,
    "write-race": write_race,
    "penetration": penetration,
    "cold-start": cold_start,
    "store-killed": lambda cache: store_lost(cache, signal.SIGKILL),
    "store-frozen": lambda cache: store_lost(cache, signal.SIGSTOP),
}


def run(names):
    print(f"| Drill | Measure | {' | '.join(CACHES)} |\n|---|---|{'--:|' * len(CACHES)}")
    for name in names:
        findings = [DRILLS[name](cache) for cache in CACHES]
        for label in findings[0]:
            cells = (f"{it[label]:,}" if isinstance(it[label], int) else f"{it[label]:.1f}" for it in findings)
            print(f"| {name} | {label} | {' | '.join(cells)} |", flush=True)
