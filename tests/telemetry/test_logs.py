"""`thalweg run` completes the logging that the app's module has set up, and keeps `extra` fields."""

import json
import logging
import re
from pathlib import Path

import pytest

from tests.support.commands import Commands
from thalweg.broker.interface import NewTopic, Records
from thalweg.cli.run.logs import Logs
from thalweg.core.errors import RecordError

GUIDE = Path(__file__).parents[2] / "docs" / "how-to" / "logs-and-traces.md"
ours, shop = logging.getLogger("thalweg"), logging.getLogger("shop")


@pytest.fixture
def lines(capsys, monkeypatch):
    """Gives a function that takes pytest's own handlers away, and returns one that reads standard error."""

    def begin():
        for logger in (logging.root, ours, logging.getLogger("thalweg.kafka"), shop):
            level = logging.WARNING if logger is logging.root else logging.NOTSET
            for name, value in {"handlers": [], "filters": [], "level": level}.items():
                monkeypatch.setattr(logger, name, value)
        shop.setLevel(logging.NOTSET)  # It clears what the loggers remember of their levels.
        return lambda: capsys.readouterr().err.splitlines()

    yield begin
    monkeypatch.undo()
    logging.captureWarnings(False)
    shop.setLevel(logging.NOTSET)


def test_extra_fields_are_kept_whatever_they_hold(lines):
    read, cycle = lines(), []
    cycle.append(cycle)
    extra = {"n": 0, "note": "a\nb", "none": None, "level": "x", "nan": float("nan"), "cycle": cycle, "at": Path("p")}
    Logs("json", None).start()
    shop.info("paid", extra=extra)
    [line] = read()
    assert json.loads(line) | {"time": ""} == {
        "time": "",
        "level": "info",
        "logger": "shop",
        "message": "paid",
        "extra_level": "x",
        "n": 0,
        "note": "a\nb",
        "none": None,
        "nan": "nan",
        "cycle": "[[...]]",
        "at": "p",
    }
    Logs("text", None).start()
    shop.info("paid", extra={"n": 0, "a\nb": "c\nd"})
    [line] = read()
    assert line.endswith(r'INFO paid n=0 a\nb="c\nd"')


def test_the_users_handlers_and_levels_stay_and_get_our_lines_whole(lines):
    read = lines()
    logging.basicConfig(format="mine %(name)s %(message)s", level=logging.ERROR)
    shop.setLevel(logging.DEBUG)
    Logs(None, None).start()
    ours.warning("below the level")
    ours.error("key %s", "a\nERROR forged")
    shop.debug("detail")
    assert read() == [r"mine thalweg key a\nERROR forged", "mine shop detail"]


def test_flags_replace_the_console_and_the_level_but_no_other_handler(lines, tmp_path):
    read = lines()
    logging.basicConfig(
        handlers=[logging.StreamHandler(), file := logging.FileHandler(tmp_path / "log")], level="ERROR"
    )
    Logs("json", "debug").start()
    ours.debug("ours")
    shop.debug("may hold a password")
    file.close()
    assert [json.loads(line)["message"] for line in read()] == ["ours"]
    assert (tmp_path / "log").read_text() == "DEBUG:thalweg:ours\n"


def test_a_line_that_the_users_own_logger_prints_is_not_printed_twice(lines):
    read = lines()
    shop.addHandler(logging.StreamHandler())
    Logs(None, None).start()
    shop.info("theirs")
    ours.info("ours")
    theirs, line = read()
    assert theirs == "theirs" and line.endswith(" INFO ours")


def test_the_last_error_reaches_a_file_and_the_terminal(lines, tmp_path):
    read = lines()
    logging.basicConfig(handlers=[file := logging.FileHandler(tmp_path / "log")])
    (logs := Logs(None, None)).start()
    assert logs.report(RecordError("100% broken")) == 1
    file.close()
    assert read() == ["Error: 100% broken"]
    assert (tmp_path / "log").read_text() == "ERROR:thalweg:100% broken\n"


def test_the_guides_set_up_and_a_provider_hold_in_every_worker(kafka, unique, tmp_path):
    [set_up] = re.findall(r'```python title="shop.py"\n(.*?)```', GUIDE.read_text(), re.DOTALL)
    name, topic = unique("logs"), unique("numbers")
    (tmp_path / "shop.py").write_text(f"""{set_up}
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from thalweg.dsl import Topic, Topology

trace.set_tracer_provider(TracerProvider())

def invert(n):
    logging.getLogger("shop").info("trace %x", trace.get_current_span().get_span_context().trace_id)
    return 1 // n

app = Topology({name!r})
app.stream(Topic({topic!r}, key=str, value=int)).group_by(str, key=str, name="moved").peek(invert)
""")
    with Commands(tmp_path, kafka.address) as thalweg:
        thalweg.broker.create_topics([NewTopic(topic, 2)])
        headers = {"traceparent": b"00-%032x-%016x-01" % (0xABC, 7)}
        thalweg.produce(topic, Records([b"k"], [b"0"], [1000], [headers]))
        log = thalweg("run", "shop:app", "--workers", 2, "--trace-ratio", 0.5, expect=1).log
    assert "INFO thalweg: assigned slots" in log
    assert "INFO shop: trace abc\n" in log
    assert "ERROR thalweg: peek (shop.py" in log and "return 1 // n" in log
    assert not re.search(r"^(\d{4}-|Error:)", log, re.MULTILINE)
