"""The guard catches what would break a program, and lets the surface grow. Routes and metrics are in test_surface."""

import inspect
import shutil
from abc import abstractmethod

import click
import pytest

import thalweg.dsl
from tests.promises import chart, commands, library
from tests.promises.record import RECORD, append, breaks, facts_of, recorded, verdict
from thalweg.dsl import Processor, Serde, Stream, Windows
from thalweg.testing import Driver


def broken(area, pairs):
    return "\n".join(breaks(recorded(area), facts_of(area, pairs)))


@pytest.fixture
def record(tmp_path):
    return shutil.copy(RECORD, tmp_path / "surface.txt")


@pytest.fixture
def run_flags(monkeypatch):
    command = commands.main_command().get_command(None, "run")
    monkeypatch.setattr(command, "params", list(command.params))
    return command.params


def test_a_removed_name_is_caught(monkeypatch):
    monkeypatch.delattr(thalweg.dsl, "Tumbling")
    assert "no longer true: library | thalweg.dsl.Tumbling | is exported" in broken("library", library.observe())


def test_a_removed_method_of_a_returned_object_is_caught(monkeypatch):
    monkeypatch.delattr(Windows, "top")
    assert "thalweg.dsl.Windows.top | is a method" in broken("library", library.observe())


@pytest.mark.parametrize(
    ("init", "found"),
    [
        (lambda self, topology, *, partitions=2, now=None: None, "true: library | DRIVER | takes app by name"),
        (lambda self, app, *, partitions=1, now=None: None, "true: library | DRIVER | defaults partitions to 2"),
        (lambda self, *, app, partitions=2, now=None: None, "true: library | DRIVER | takes argument 1"),
        (lambda self, app, *, seed, partitions=2, now=None: None, "newly required: library | DRIVER | requires seed"),
    ],
    ids=["renamed", "with another default", "made keyword-only", "new and required"],
)
def test_a_changed_parameter_is_caught(monkeypatch, init, found):
    monkeypatch.setattr(Driver, "__init__", init)
    assert found.replace("DRIVER", "thalweg.testing.Driver") in broken("library", library.observe())


def test_more_for_users_classes_to_implement_is_caught(monkeypatch):
    monkeypatch.setattr(Serde, "size", abstractmethod(lambda self: 0), raising=False)
    monkeypatch.setattr(Processor, "__abstractmethods__", frozenset({"on_close"}), raising=False)
    monkeypatch.setattr(Processor, "on_timer", lambda self, name, ctx, late=False, /: None)
    assert broken("library", library.observe()).splitlines() == [
        "newly required: library | thalweg.dsl.Processor | requires the method on_close",
        "newly required: library | thalweg.dsl.Processor.on_timer | requires argument 3",
        "newly required: library | thalweg.dsl.Serde | requires the method size",
    ]


def test_a_removed_flag_is_caught(run_flags):
    run_flags[:] = [flag for flag in run_flags if "--drain" not in flag.opts]
    assert "thalweg run --drain | is a switch" in broken("commands", commands.observe())


def test_a_changed_flag_is_caught(run_flags, monkeypatch):
    (guarantee,) = (flag for flag in run_flags if "--guarantee" in flag.opts)
    monkeypatch.setattr(guarantee, "default", "at-least-once")
    monkeypatch.setattr(guarantee, "type", click.Choice(["exactly-once", "at-least-once"]))
    run_flags.append(click.Option(["--region"], required=True))
    assert broken("commands", commands.observe()).splitlines() == [
        "no longer true: commands | thalweg run --guarantee | defaults to 'exactly-once'",
        "no longer true: commands | thalweg run --guarantee | accepts at-most-once",
        "newly required: commands | thalweg run | requires --region",
    ]


def test_a_renamed_helm_value_is_caught(tmp_path):
    for name in ("values.yaml", "values.schema.json"):
        (tmp_path / name).write_text((chart.CHART / name).read_text().replace("commitInterval", "interval"))
    assert "values.commitInterval | may be set" in broken("chart", chart.observe(tmp_path))


def test_an_addition_fails_until_it_is_appended(monkeypatch, record):
    monkeypatch.setattr(Stream, "sample", lambda self, share: None, raising=False)
    now = inspect.signature(Driver.__init__)
    seed = inspect.Parameter("seed", inspect.Parameter.KEYWORD_ONLY, default=0)
    wider = now.replace(parameters=[*now.parameters.values(), seed])
    monkeypatch.setattr(Driver.__init__, "__signature__", wider, raising=False)
    facts, before = facts_of("library", library.observe()), record.read_text()
    assert verdict("library", facts, record).splitlines()[0].endswith("python -m tests.promises library")
    append("library", facts, record)
    assert verdict("library", facts, record) is None
    assert record.read_text().startswith(before)
    assert "library | thalweg.dsl.Stream.sample | requires share\n" in record.read_text().removeprefix(before)


def test_a_break_cannot_be_recorded_away(monkeypatch, record):
    monkeypatch.setattr(Driver, "end", Driver.finish, raising=False)
    monkeypatch.delattr(Driver, "finish")
    with pytest.raises(SystemExit, match=r"Driver\.finish"):
        append("library", facts_of("library", library.observe()), record)
    assert record.read_text() == RECORD.read_text()
