"""Has promtool evaluate the chart's alert rules on what an instance has really served."""

import json
import re
import subprocess

import yaml
from platformdirs import user_cache_path

from tests.deploy.tools import CHART
from tests.server.rig import program

RULES = yaml.safe_load((CHART / "alerts.yaml").read_text())
USED = set(re.findall(r"thalweg_\w+", "".join(rule["expr"] for rule in RULES)))
MINUTES = 35
"""Longer than any rule waits."""


def promtool():
    return program("promtool", user_cache_path("thalweg") / "deploy/promtool/promtool")


def check_alerts(looks, folder, *, fire=(), may_fire=()):
    """Checks which alerts fire, if what these looks have seen goes on for half an hour. No other may, at any time."""
    ever = f'max_over_time(ALERTS{{alertstate="firing",alertname!~"{"|".join(may_fire)}"}}[{MINUTES}m])'
    interval = (looks[-1].began - looks[0].began) / (len(looks) - 1)
    test = {
        "interval": f"{round(1000 * interval)}ms",
        "input_series": list(_series(looks, round(60 * MINUTES / interval) + 2)),
        "promql_expr_test": [
            {
                "expr": f"max by (alertname) ({ever})",
                "eval_time": f"{MINUTES}m",
                "exp_samples": [{"labels": f'{{alertname="{name}"}}', "value": 1} for name in fire],
            }
        ],
    }
    rules = [
        {
            "alert": rule["alert"],
            "expr": rule["expr"].replace("SERIES", 'pod="a"').replace("VOLUME", "2^30"),
            "for": rule["for"],
        }
        for rule in RULES
    ]
    (folder / "rules.json").write_text(json.dumps({"groups": [{"name": "thalweg", "rules": rules}]}))
    (folder / "test.json").write_text(json.dumps({"rule_files": ["rules.json"], "tests": [test]}))
    done = subprocess.run([promtool(), "test", "rules", "test.json"], cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def _series(looks, length):
    for name, labels in {key for look in looks for key in look.metrics if key[0] in USED}:
        values = [look.metrics.get((name, labels)) for look in looks]
        period, rise = len(values) - 1, _rise(name, values)
        repeated = ((values[at % period], at // period * rise) for at in range(length))
        matchers = ",".join(f'{label}="{value}"' for label, value in (*labels, ("namespace", "n"), ("pod", "a")))
        text = " ".join("stale" if value is None else f"{value + risen:f}" for value, risen in repeated)
        yield {"series": f"{name}{{{matchers}}}", "values": text}


def _rise(name, values):
    """What each repetition adds to a series: counters and clocks run on, and so does a lag that was plainly growing."""
    if None in values:
        return 0
    third = len(values) // 3
    runs_on = name.endswith(("_total", "_seconds")) and values == sorted(values)
    grows = name == "thalweg_lag_records" and min(values[-third:]) > max(values[:third]) + 100
    return values[-1] - values[0] if runs_on or grows else 0
