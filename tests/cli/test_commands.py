"""The commands, as far as they need no broker."""

import json
import sys
import time
import uuid
from pathlib import Path

import click
import pytest
from click.testing import CliRunner

from thalweg.cli.demo import compare
from thalweg.cli.demo.shoppers import Shoppers
from thalweg.cli.main import COMMANDS, thalweg
from thalweg.cli.options import DURATION, SIZE
from thalweg.cli.run.job import checked_settings
from thalweg.core.errors import ThalwegError
from thalweg.dsl import Windowed
from thalweg.runtime.deployment.topics import retention_of
from thalweg.runtime.settings import Settings

SHOP = "thalweg.examples.shop:app"
PRELUDE = "from thalweg.dsl import *\napp = Topology('test')\nIN = Topic('in', key=str, value=int)\n"


def run(*args, **options):
    return CliRunner().invoke(thalweg, args, catch_exceptions=False, **options)


@pytest.fixture
def module(tmp_path, monkeypatch):
    """Writes a module in the current directory, and gives its APP."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))

    def write(source):
        name = f"app_{uuid.uuid4().hex}"
        Path(f"{name}.py").write_text(source)
        return f"{name}:app"

    return write


@pytest.mark.parametrize("name", COMMANDS)
def test_help_explains_every_flag_and_names_its_variable(name):
    shown = "".join(run(name, "--help").stdout.split())
    command = thalweg.get_command(None, name)
    assert command.help
    for option in command.params:
        if isinstance(option, click.Option) and not option.hidden:
            assert option.help
            assert f"THALWEG_{max(option.opts, key=len)[2:].upper().replace('-', '_')}" in shown


def test_variables_stand_in_for_the_app_and_for_flags():
    env = {"THALWEG_APP": SHOP, "THALWEG_KEY": "user", "THALWEG_DRY_RUN": "1"}
    for arguments in (["clicks"], ["clicks", "-"], ["--format", "csv", "clicks"], [SHOP, "clicks"]):
        result = run("send", *arguments, env=env, input="user,product,at\nu1,tea,5\n")
        assert json.loads(result.stdout) == {"key": "u1", "value": {"product": "tea", "at": 5}}


@pytest.mark.parametrize(
    ("app", "words"),
    [
        ("shop.py", "module:attribute"),
        ("src/shop.py:app", "module:attribute"),
        (".shop:app", "module:attribute"),
        ("no_such.module:app", "there is no module 'no_such.module'"),
        ("thalweg.examples.shop:ap", f"does not exist; try {SHOP}"),
        ("thalweg.examples.shop:CLICKS", "is a Topic, not a Topology"),
    ],
)
def test_an_app_that_is_not_there(app, words):
    result = run("describe", app)
    assert (result.exit_code, result.stderr.count("\n")) == (2, 1)
    assert words in result.stderr


@pytest.mark.parametrize("source", ["import no_such_library", "1 / 0", "def broken(:", "raise SystemExit(0)"])
def test_an_app_that_does_not_import_shows_its_own_frames_only(module, source):
    app = module("\n" + source)
    result = run("describe", app)
    (frame,) = [line for line in result.stderr.splitlines() if line.startswith("  File ")]
    assert f'{app.removesuffix(":app")}.py", line 2' in frame
    assert result.exit_code == 2


def test_a_duplicate_name_is_one_message_with_the_users_line(module):
    app = module(PRELUDE + "numbers = app.stream(IN)\nnumbers.count(name='twice')\nnumbers.count(name='twice')\n")
    result = run("run", app)
    assert (result.exit_code, result.stderr.count("\n")) == (2, 1)
    assert "'twice'" in result.stderr
    assert ".py:6" in result.stderr


@pytest.mark.parametrize("command", [("topics", SHOP), ("send", SHOP, "clicks"), ("tail", SHOP, "clicks")])
def test_a_malformed_address_is_wrong_usage(command):
    result = run(*command, "--brokers", "")
    assert result.exit_code == 2
    assert result.stderr.startswith("Error: '' is not a broker's address")


def test_dropping_from_a_store_that_the_app_lacks_is_refused():
    result = run("run", SHOP, "--drop-unreadable", "nothing")
    assert result.exit_code == 2
    assert "'nothing', which is not a store of this app" in result.stderr


def test_durations_and_sizes():
    assert [DURATION(text) for text in ("100ms", "1.5s", "2 m")] == [0.1, 1.5, 120]
    assert [SIZE(text) for text in ("512MiB", "1gi", "2GB")] == [512 * 2**20, 2**30, 2 * 10**9]
    for kind, text in ((DURATION, "100"), (DURATION, "0s"), (DURATION, "-1s"), (SIZE, "512"), (SIZE, "1ms")):
        with pytest.raises(click.BadParameter):
            kind(text)


def test_describe_cuts_stages_at_repartition_topics():
    described = json.loads(run("describe", SHOP, "--format", "json").stdout)
    assert [stage[0]["reads"] for stage in described["stages"]] == ["clicks", "shop.by-product.repartition"]
    assert described["stages"][1][-1]["writes"] == "click-counts"
    assert {topic["name"]: topic["role"] for topic in described["topics"]}.items() >= {
        ("clicks", "input"),
        ("click-counts", "output"),
        ("shop.by-product.repartition", "repartition"),
        ("shop.clicks-per-minute.changelog", "changelog"),
    }
    assert [store["name"] for store in described["stores"]] == ["clicks-per-minute"]


def test_describe_puts_joined_sources_in_one_stage_and_marks_what_is_outside_the_promise(module):
    app = module(
        PRELUDE + "table = app.table(Topic('rows', key=str, value=int), name='rows')\n"
        "app.stream(IN).join(table, max).to(Topic('out', key=str, value=int))\n"
    )
    (stage,) = json.loads(run("describe", app, "--format", "json").stdout)["stages"]
    (marked,) = [step for step in stage if step["caveat"] and not step["reads"]]
    assert "join" in marked["kind"]
    assert marked["caveat"] in run("describe", app).stdout
    diagram = run("describe", app, "--format", "mermaid").stdout
    assert diagram.count(":::caveat") == 3
    assert [f"s{link['step']} --> s{marked['id']}" in diagram for link in marked["inputs"]] == [True, True]


@pytest.mark.parametrize(
    ("at", "words"),
    [(1_709_283_600, "seconds"), (-1, "before 1970"), (int(time.time() + 86_400) * 1000, "future")],
    ids=["seconds", "negative", "tomorrow"],
)
def test_send_refuses_a_time_that_would_stop_the_app(at, words):
    result = run("send", SHOP, "clicks", "--dry-run", input=f"product,at\ntea,{at}\n")
    assert result.exit_code == 1
    assert "line 2: its event time" in result.stderr
    assert words in result.stderr


GENERIC_SERDE = """
import json, dataclasses, typing
from thalweg.dsl import *
T = typing.TypeVar("T")

@dataclasses.dataclass
class Sale:
    at: int

class Fields(typing.Generic[T]):
    def __init__(self, cls): self.cls = cls
    def encode(self, value: T) -> bytes: return json.dumps(value, default=vars).encode()
    def decode(self, data: bytes) -> T: return self.cls(**json.loads(data))

app = Topology("test")
app.stream(Topic("in", key=str, value=Fields(Sale)), event_time=lambda sale: sale.at)
"""


def test_send_judges_a_record_as_the_app_will_decode_it(module):
    send = ("send", module(GENERIC_SERDE), "in", "--dry-run")
    assert json.loads(run(*send, input='{"at": 5}').stdout)["value"] == {"at": 5}
    refused = run(*send, input='{"at": 5}\n{"when": 5}')
    assert refused.exit_code == 1
    assert "line 2, column 1: the topic's serde cannot decode the value" in refused.stderr


def test_send_reads_an_int_event_time_by_its_pattern():
    flags = ("--dry-run", "--time-format", "%Y%m%d%H%M", "--timezone", "UTC")
    result = run("send", SHOP, "clicks", *flags, input="product,at\ntea,202403010900\n")
    assert json.loads(result.stdout)["value"]["at"] == 1_709_283_600_000


def test_send_ends_a_question_with_one_stop():
    assert "cut short? Nothing was sent." in run("send", SHOP, "clicks", "--dry-run", input='{"at":').stderr


def test_send_warns_when_the_app_needs_keys_and_names_the_topics_it_has():
    sessions = ("send", "thalweg.examples.sessions:app")
    assert "--key" in run(*sessions, "page-views", "--dry-run").stderr
    assert run("send", SHOP, "clicks", "--dry-run").stderr == ""
    result = run(*sessions, "views", "--dry-run")
    assert result.exit_code == 2
    assert "page-views, visits" in result.stderr


def test_the_demos_comparison_can_fail():
    shoppers = Shoppers()
    shoppers.click(50, over=120_000)
    right = [(product, Windowed(start, start + 60_000, n)) for (start, product), n in shoppers.batch_count.items()]
    compare(right, shoppers)
    for wrong in (right[1:], right + right[:1]):
        with pytest.raises(ThalwegError, match="differ"):
            compare(wrong, shoppers)


@pytest.mark.parametrize("time", ["1709283600", "20240301", "1709283600000000"])
def test_reset_refuses_a_number_that_may_not_be_milliseconds(time):
    result = run("reset", SHOP, "--to", time)
    assert result.exit_code == 2
    assert "as epoch milliseconds" in result.stderr


@pytest.mark.parametrize(
    ("config", "age"),
    [
        ({"retention.ms": "0"}, 0),
        ({"retention.ms": "5", "cleanup.policy": "compact,delete"}, 5),
        ({"retention.ms": "-1"}, None),
        ({"retention.ms": "5", "cleanup.policy": "compact"}, None),
        ({"retention.ms": "5", "message.timestamp.type": "LogAppendTime"}, None),
    ],
)
def test_retention_counts_only_where_a_records_own_timestamp_gets_it_deleted(config, age):
    assert retention_of(config) == age


@pytest.mark.parametrize(
    ("standbys", "overrides", "seconds"), [(0, {}, 45), (1, {}, 10), (1, {"session.timeout.ms": "30000"}, 30)]
)
def test_a_static_member_is_waited_for_only_if_it_has_no_standby(standbys, overrides, seconds):
    asked = Settings(instance_id="a", standbys=standbys)
    assert checked_settings(asked, overrides, None, 1).session_timeout == seconds
