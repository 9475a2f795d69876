"""`reset --request` serves a request once, and never after it was called off."""

import random

import pytest

from tests.cli.in_memory import Deployed
from thalweg.broker.errors import RejectedError, UnavailableError
from thalweg.broker.interface import Partition, Records
from thalweg.cli import reset
from thalweg.core.time import HOUR
from thalweg.runtime.formats.topic_io import append

ASK = ("reset", "--yes", "--request", "a")


@pytest.fixture
def app(monkeypatch):
    app = Deployed(monkeypatch)
    app.work()
    return app


def fail_at(app, call, *words, after=0):
    """Runs the command with a broker that fails at the start of one of its calls."""
    calls, real = iter(range(after)), getattr(app.broker, call)

    def failing(*args):
        if next(calls, None) is None:
            raise UnavailableError("away")
        return real(*args)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(app.broker, call, failing)
        app.thalweg(*words, expect=1)


def ask_while_running(app, *words):
    worker = app.start_as_run_does()
    app.run()
    assert "still running" in app.thalweg(*words, expect=2)
    app.stop(worker)


def test_a_request_is_served_once_whatever_resets_follow(app):
    assert "Deleted" in app.thalweg(*ASK)
    app.thalweg("reset", "--yes")
    app.work()
    app.broker.compact()
    assert "was served at 2027-01-15" in app.thalweg(*ASK)
    assert "Warning: the request 'a' for `reset` was served" in app.thalweg("reset", "--request", "a")
    assert app.has_state
    app.thalweg("reset", "--yes", "--request", "b")
    assert not app.has_state


def test_other_flags_make_another_request(app):
    app.thalweg(*ASK)
    assert "resumes at offset 1" in app.thalweg(*ASK, "--to", "latest")


def test_a_repetition_is_served_once_and_counts_for_the_request_that_it_repeats(app):
    for words, is_served in [(["--again", 1], True), (["--again", 1], False), ([], False), (["--again", 2], True)]:
        app.work()
        app.thalweg(*ASK, *words)
        assert app.has_state != is_served


def test_a_plan_writes_nothing(app):
    before = app.broker.topic_names()
    app.thalweg("reset", "--request", "a")
    assert app.broker.topic_names() == before


@pytest.mark.parametrize(("call", "after"), [("delete_group", 0), ("delete_topics", 0), ("delete_topics", 1)])
def test_a_reset_that_failed_is_finished_however_much_later(app, call, after):
    fail_at(app, call, *ASK, after=after)
    app.clock.advance(5 * HOUR)
    assert "Deleted" in app.thalweg(*ASK)
    assert not app.has_state


def test_a_request_waits_for_the_app_to_stop_but_not_for_ever(app):
    ask_while_running(app, *ASK)
    assert "Deleted" in app.thalweg(*ASK)
    ask_while_running(app, *ASK, "--again", 1)
    app.clock.advance(HOUR)
    assert "is stale" in app.thalweg(*ASK, "--again", 1, expect=2)
    assert app.has_state


def test_a_start_calls_a_request_off_even_if_the_app_reads_nothing(app):
    ask_while_running(app, *ASK)
    app.catch_up()
    app.broker.compact()
    assert "as the app has run since" in app.thalweg(*ASK, expect=2)
    assert app.has_state


def test_a_start_during_the_wait_calls_a_request_off(app, monkeypatch):
    worker = app.start_as_run_does()
    app.run()

    def sleep(_):
        app.stop(worker)
        app.catch_up()

    monkeypatch.setattr(app.clock, "sleep", sleep)
    assert "called off" in app.thalweg(*ASK, expect=2)
    assert app.has_state


def test_code_that_notes_no_start_calls_a_request_off_by_its_commits(app):
    fail_at(app, "delete_group", *ASK)
    worker = app.start()
    app.send("k", 1)
    app.run()
    app.stop(worker)
    assert "as the app has run since" in app.thalweg(*ASK, expect=2)


def test_a_later_request_takes_the_place_of_an_open_one(app):
    ask_while_running(app, *ASK)
    app.thalweg("reset", "--yes", "--request", "b", "--to", "latest")
    assert "another has taken its place" in app.thalweg(*ASK, expect=2)


def test_the_released_charts_job_is_known_by_its_pods_name(app):
    def job(pod):
        app.work()
        app.thalweg("reset", "--yes", env={"HOSTNAME": pod, "KUBERNETES_SERVICE_HOST": "10.96.0.1"})
        return not app.has_state

    pods = ["shop-reset-3-x7k2p", "shop-reset-3-b9z4q", "shop-reset-5-x7k2p", "toolbox", "toolbox"]
    assert [job(pod) for pod in pods] == [True, False, True, True, True]
    assert "was served" in app.thalweg("reset", "--yes", "--request", "helm")


@pytest.mark.parametrize("words", [["--request", ""], ["--again", "1"]])
def test_a_request_without_an_id_is_refused(app, words):
    assert "--request needs an id" in app.thalweg("reset", "--yes", *words, expect=2)
    assert app.has_state


def test_an_unreadable_record_stops_requests_until_its_topic_is_deleted(app):
    ask_while_running(app, *ASK)
    append(app.broker, {Partition("app.thalweg-requests", 0): Records([b"x"], [b"\x02"], [0])})
    assert "delete that topic" in app.thalweg(*ASK, expect=1)
    app.work()
    app.broker.delete_topics(["app.thalweg-requests"])
    assert "Deleted" in app.thalweg(*ASK)


def test_an_app_starts_without_an_acl_for_the_requests(app, monkeypatch):
    describe = app.broker.topics

    def topics(names, *args):
        if "app.thalweg-requests" in names:
            raise RejectedError("not authorized")
        return describe(names, *args)

    monkeypatch.setattr(app.broker, "topics", topics)
    app.work()
    assert app.totals() == {"k": 2}


@pytest.mark.parametrize("seed", range(10))
def test_in_random_sequences_only_the_latest_request_is_served_and_only_before_the_next_start(app, seed, monkeypatch):
    chance, made, still_open, resets, forget = random.Random(seed), set(), None, [], reset.forget
    monkeypatch.setattr(reset, "forget", lambda *args: resets.append(forget(*args)))
    for _ in range(30):
        step, request = chance.choice(["work", "compact", "ask", "ask", "fail"]), str(chance.randrange(len(made) + 1))
        words = ("reset", "--yes", "--request", request)
        is_due = request not in made or request == still_open
        if step == "work":
            app.work()
            still_open = None
        elif step == "compact":
            app.broker.compact()
        elif step == "fail" and is_due:
            fail_at(app, "delete_group", *words)
            made, still_open = made | {request}, request
        else:
            resets.clear()
            app.thalweg(*words, expect=None)
            assert bool(resets) == is_due
            made, still_open = made | {request}, None if is_due else still_open
