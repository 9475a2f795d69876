import importlib
import json
from datetime import UTC, datetime

import msgspec
import pytest
from click.testing import CliRunner

from tests.support.examples import EXAMPLES, MINUTE, NINE, SAMPLES, settled
from thalweg.cli.main import thalweg
from thalweg.core.serdes import type_of
from thalweg.dsl import Topic, Windowed, seconds
from thalweg.dsl.topology import plan_of
from thalweg.examples import fire_alarm, game_score
from thalweg.testing import Driver


def at(seconds_past_nine):
    return datetime.fromtimestamp(NINE / 1000 + seconds_past_nine, UTC)


@pytest.mark.parametrize("name", EXAMPLES)
def test_sample_input_gives_the_expected_output(name):
    module = importlib.import_module(f"thalweg.examples.{name}")
    topics = {topic.name: topic for topic in vars(module).values() if isinstance(topic, Topic)}
    types = {source.topic: type_of(source.value) for source in plan_of(module.app).sources.values()}
    with Driver(module.app) as driver:
        for topic, file, key in EXAMPLES[name].inputs:
            arguments = ["send", f"{module.__name__}:app", topic, str(SAMPLES / file), "--dry-run"]
            printed = CliRunner().invoke(thalweg, arguments + (["--key", key] if key else []))
            assert (printed.exit_code, printed.stderr) == (0, "")
            for record in map(json.loads, printed.stdout.splitlines()):
                driver.send(topics[topic], record["key"], msgspec.convert(record["value"], types[topic]))
        driver.advance_watermark(NINE + 6000 * MINUTE)
        for topic, expected in EXAMPLES[name].outputs.items():
            assert settled(json.loads(msgspec.json.encode(driver.read(topics[topic])))) == settled(expected)


def test_a_score_is_corrected_when_a_phone_comes_back():
    plays, scores, play = game_score.PLAYS, game_score.SCORES, game_score.Play
    with Driver(game_score.app, partitions=1) as driver:
        driver.send(plays, "red", play("p1", 10, at(10)))
        driver.send(plays, "red", play("p1", 5, at(80)))
        assert driver.read(scores) == [("red", Windowed(NINE, NINE + MINUTE, 10))]
        driver.send(plays, "red", play("p2", 20, at(40)))
        assert driver.read(scores) == [("red", Windowed(NINE, NINE + MINUTE, 30, "corrected"))]


def test_the_alarm_fires_though_the_sensors_go_quiet():
    with Driver(fire_alarm.app, now=at(60)) as driver:
        driver.send(fire_alarm.READINGS, "kitchen", fire_alarm.Reading("temperature", 70.0, at(0)))
        driver.send(fire_alarm.READINGS, "kitchen", fire_alarm.Reading("smoke", 0.5, at(60)))
        assert driver.read(fire_alarm.ALARMS) == []
        for _ in range(5):
            driver.advance_clock(seconds(1))
        assert driver.read(fire_alarm.ALARMS) == [("kitchen", fire_alarm.Alarm(70.0, at(60)))]
