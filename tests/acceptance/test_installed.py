"""The package as users get it: in an environment of its own, away from the checkout."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.commands import Commands
from tests.support.examples import EXAMPLES, settled
from tests.support.shop import write_shop

ROOT = Path(__file__).parents[2]
PIP = (sys.executable, "-m", "pip", "--quiet", "--disable-pip-version-check")


def run(*command, cwd, expect=0):
    env = {name: value for name, value in os.environ.items() if name != "PYTHONPATH" and not name.startswith("GIT_")}
    done = subprocess.run(list(map(str, command)), cwd=cwd, env=env, capture_output=True, text=True, timeout=280)
    assert done.returncode == expect, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def sources(tmp_path_factory):
    """A repository of the work tree as it is now, committed or not."""
    copy = tmp_path_factory.mktemp("sources")
    for name in ("service", "topologies", "state_stores"):
        shutil.copytree(ROOT / name, copy / name)
    for name in ("pyproject.toml", "README.md", "LICENSE", ".gitignore"):
        shutil.copy(ROOT / name, copy)
    run("git", "init", cwd=copy)
    run("git", "add", ".", cwd=copy)
    settings = ("-c", "user.name=test", "-c", "user.email=test@example.invalid", "-c", "commit.gpgsign=false")
    run("git", *settings, "commit", "-m", "Sources", cwd=copy)
    return copy


@pytest.mark.parametrize("route", ["wheel", "git"])
def test_it_runs_the_example_and_shows_its_types(route, sources, tmp_path, kafka, unique):
    python = tmp_path / "env" / "bin" / "python"
    run(sys.executable, "-m", "venv", "--without-pip", "env", cwd=tmp_path)
    requirement = f"git+{sources.as_uri()}"
    if route == "wheel":
        run(*PIP, "wheel", "--no-deps", sources, cwd=tmp_path)
        (requirement,) = tmp_path.glob("thalweg-*.whl")
    run(*PIP, "--python", python, "install", "--no-compile", "-c", ROOT / "constraints.txt", requirement, cwd=tmp_path)
    samples = Path(run(python, "-m", "thalweg.examples", cwd=tmp_path).strip())
    assert samples.is_relative_to(tmp_path / "env")

    names = write_shop(tmp_path, unique("shop"))
    with Commands(tmp_path, kafka.address, program=[python.with_name("thalweg")]) as thalweg:
        thalweg("topics", "shop:app", "--create", "--partitions", 2)
        thalweg("send", "shop:app", names.clicks, samples / "clicks.csv", "--key", "user")
        thalweg.drain("shop:app")
        found = [(record["key"], record["value"]) for record in thalweg.tail("shop:app", names.counts)]
    assert settled(found) == settled(EXAMPLES["shop"].outputs["click-counts"])

    source = (tmp_path / "shop.py").read_text()
    (tmp_path / "misspelt.py").write_text(source.replace("c.product", "c.produce"))
    mypy = (sys.executable, "-m", "mypy", "--strict", "--python-executable", python)
    report = run(*mypy, "shop.py", "misspelt.py", cwd=tmp_path, expect=1)
    errors = [line for line in report.splitlines() if ": error: " in line]
    assert all(line.startswith("misspelt.py:") for line in errors), report
    assert '"Click" has no attribute "produce"' in report
