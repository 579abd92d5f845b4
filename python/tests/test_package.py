"""The package as it is installed, and as type checkers see it."""

import os
import subprocess
import sys

import pytest
from servers import BIN, ROOT, TESTS

# Debug builds in one folder, so that only Seawall's own crates are compiled again.
BUILD = {"MATURIN_PEP517_ARGS": "--profile dev", "CARGO_TARGET_DIR": str(ROOT / "python/target")}

CHECK = """
import importlib.resources, seawall
assert "site-packages" in seawall.__file__
assert all(importlib.resources.files(seawall).joinpath(it).is_file() for it in ("py.typed", "_native.pyi"))
print(seawall.Seawall().cached(ttl=1)(lambda: 42)())
"""


def run(*command, cwd):
    result = subprocess.run(command, cwd=cwd, env=os.environ | BUILD, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


@pytest.mark.timeout(1200)
@pytest.mark.parametrize("source", ["wheel", "sdist", "git"])
def test_pip_installs_it_outside_the_checkout(source, tmp_path):
    if source == "git":
        package = f"git+{ROOT.as_uri()}#subdirectory=python"
    else:
        command = ["build", "--profile", "dev"] if source == "wheel" else ["sdist"]
        run(BIN / "maturin", *command, "--out", tmp_path / "dist", cwd=ROOT / "python")
        [package] = (tmp_path / "dist").iterdir()
        assert source == "sdist" or "-abi3-" in package.name
    run(sys.executable, "-m", "venv", "--without-pip", "venv", cwd=tmp_path)
    python = tmp_path / "venv/bin/python"
    run(sys.executable, "-m", "pip", "--python", python, "install", "--no-cache-dir", package, cwd=tmp_path)
    assert run(python, "-c", CHECK, cwd=tmp_path) == "42\n"


def test_types_survive_the_decorator(tmp_path):
    """Each wrong call in the program is marked, and a mark that isn't needed is an error."""
    program = TESTS / "programs/typed.py"
    run(BIN / "mypy", "--strict", "--cache-dir", tmp_path, program, cwd=tmp_path)
    run(BIN / "pyright", "--pythonpath", sys.executable, program, cwd=ROOT / "python")
