"""Measures the Python package beside its peers, and prints Markdown tables. docs/python.md gives the method."""

import argparse
import os

import drills
import speed

parser = argparse.ArgumentParser("scripts/bench python", description=__doc__)
commands = parser.add_subparsers(dest="command", required=True)
table = commands.add_parser("table", help="each path's speed beside the peers', with its target")
table.add_argument("--rounds", type=int, default=9, help="how many times each contender is timed")
table.add_argument("--pin", action="store_true", help="keep this process and its Redis to one core")
drill = commands.add_parser("drill", help="real processes under stampedes, floods and outages")
drill.add_argument("names", nargs="*", metavar="DRILL", help=f"of {', '.join(drills.DRILLS)}; all, if none is named")
arguments = parser.parse_args()

if arguments.command == "table":
    if arguments.pin:
        os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
    speed.run(arguments.rounds)
elif unknown := set(arguments.names) - drills.DRILLS.keys():
    parser.error(f"there is no drill {min(unknown)}")
else:
    drills.run(arguments.names or drills.DRILLS)
