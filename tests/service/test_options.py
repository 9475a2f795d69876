"""The keywords of `run` and `start`, which are checked before Kafka is asked."""

import inspect
import logging
from contextlib import ExitStack
from datetime import timedelta
from typing import get_args, get_type_hints

import click
import pytest

from tests.support.flags import parse
from thalweg import service
from thalweg.cli.run import command
from thalweg.dsl import RefusedError, Topic, Topology
from thalweg.service.launch import instance_of
from thalweg.service.options import as_flags

FLAGS = {flag.name: flag for flag in command.params if isinstance(flag, click.Option)}


def an_app():
    app = Topology("options")
    app.stream(Topic("in", key=str, value=int)).count(name="counts")
    return app


@pytest.mark.parametrize("function", [service.run, service.start])
def test_every_flag_of_run_is_a_keyword(function):
    named = inspect.signature(function).parameters.keys() - {"app", "routes", "options"}
    spelt = {flag.opts[0].removeprefix("--").replace("-", "_") for flag in FLAGS.values()}
    assert named | service.Options.__annotations__.keys() == spelt == FLAGS.keys()
    for name, hint in get_type_hints(service.Options).items():
        if isinstance(FLAGS[name].type, click.Choice):
            assert get_args(get_args(hint)[0]) == tuple(FLAGS[name].type.choices)


def test_keywords_give_what_the_flags_give(tmp_path, monkeypatch):
    def parsed(*words):
        params = parse("run", "any:app", *words)
        return {name: params[name] for name in FLAGS}

    (token := tmp_path / "token").write_text("secret")
    defaults = parsed()
    from_flags = parsed(
        *("--commit-interval", "250ms", "--memory", "1GiB", "--kafka", "enable.ssl.certificate.verification=false"),
        *("--topic-config", "min.insync.replicas=2", "--accept-change", "a", "--accept-change", "b", "--drain"),
        *("--no-register-schemas", "--http", "127.0.0.1:80", "--token-file", token, "--grace-period", "2m"),
    )
    monkeypatch.setenv("THALWEG_STANDBYS", "3")
    assert as_flags({}) == as_flags(dict.fromkeys(FLAGS)) == defaults
    assert from_flags == as_flags(
        {
            "commit_interval": timedelta(milliseconds=250),
            "memory": 2**30,
            "kafka": {"enable.ssl.certificate.verification": False},
            "topic_config": {"min.insync.replicas": 2},
            "accept_change": ["a", "b"],
            "drain": True,
            "register_schemas": False,
            "http": "127.0.0.1:80",
            "token_file": token,
            "grace_period": "2m",
        }
    )


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"standby": 1}, "there is no option 'standby'; did you mean 'standbys'"),
        ({"commit_interval": 5}, "commit_interval: '5' is not a duration"),
        ({"commit_interval": timedelta(seconds=-1)}, "commit_interval: .* is not a duration"),
        ({"guarantee": "twice"}, "guarantee: 'twice' is not one of"),
        ({"workers": 0}, "workers: 0 is not in the range"),
        ({"workers": 2}, "Make the Topology a variable of a module"),
        ({"memory": 512}, "a worker needs 96MiB"),
        ({"accept_change": "counts"}, r"accept_change: give a list, such as \['counts'\]"),
        ({"kafka": ["sasl.password=hunter2"]}, "kafka: give a dict of settings, not a list$"),
        ({"kafka": {"no.such": "setting"}}, "no.such is unknown"),
        ({"topic_config": {"cleanup.policy": "delete"}}, "cannot set cleanup.policy"),
        ({"http": ("localhost", 80)}, "http: a tuple is not a value for it"),
        ({"token_file": "absent"}, "token_file: File 'absent' does not exist"),
        ({"drop_unreadable": ["nope"]}, "not a store of this app"),
    ],
)
def test_a_wrong_keyword_is_refused_at_once(options, words, tmp_path):
    with ExitStack() as stack, pytest.raises(RefusedError, match=words):
        instance_of(an_app(), {"state_dir": tmp_path, **options}, stack)


def test_logging_keywords_touch_only_our_logger_and_only_meanwhile(tmp_path, capsys):
    ours, root = logging.getLogger("thalweg"), logging.getLogger()

    def set_up():
        return [(each.level, list(each.handlers), each.propagate) for each in (root, ours)]

    before = set_up()
    with ExitStack() as stack:
        instance_of(an_app(), {"state_dir": tmp_path, "log_format": "json", "log_level": "debug"}, stack)
        ours.debug("heard")
        assert set_up()[0] == before[0]
    assert set_up() == before
    assert '"message": "heard"' in capsys.readouterr().err
