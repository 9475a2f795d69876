"""The chart's alerts and dashboard, against promtool and against what an app really exports."""

import json
import re

import pytest
import yaml
from prometheus_client.parser import text_string_to_metric_families

from tests.deploy.cluster import FOUR_VALUES
from tests.deploy.shop import get
from tests.deploy.tools import CHART, eventually, installed, kubernetes_tool, run

pytestmark = pytest.mark.containers

TARGET = {"namespace": "default", "job": "shop-peers", "pod": "shop-0"}
# An hour of a worker that is well, a sample a minute, as start+step.
HEALTHY = {
    "thalweg_ready": "1+0",
    'thalweg_lag_records{topic="clicks"}': "5000+0",
    "thalweg_commits_total": "0+600",
    "thalweg_slots_restoring": "0+0",
    "thalweg_restored_records_total": "90+0",
    "thalweg_standbys_missing": "0+0",
    "thalweg_troubles": "0+0",
    "thalweg_brokers_unreachable_seconds": "0+0",
    "thalweg_stuck_seconds": "2+0",
    "thalweg_backpressure_ratio": "0.3+0",
    "thalweg_rebalances_total": "9+0",
    "thalweg_aborts_total": "9+0",
    "thalweg_worker_restarts_total": "9+0",
    'thalweg_watermark_seconds{step="count"}': "0+60",
    'thalweg_step_waits_for_watermark{step="count"}': "1+0",
    "thalweg_records_in_total": "0+1000",
    'thalweg_step_records_in_total{step="count"}': "0+1000",
    'thalweg_records_late_total{step="count"}': "0+5",
    'thalweg_records_dead_lettered_total{step="count"}': "9+0",
    "thalweg_state_bytes": "7400000000+0",
    "thalweg_resident_memory_bytes": "850+0",
    "thalweg_memory_budget_bytes": "1000+0",
}
IDLE = {name: "0+0" for name in HEALTHY if re.search("lag|commits|watermark|records_in|late", name)}
RESTORING = {"thalweg_slots_restoring": "1+0", "thalweg_commits_total": "0+0"}


def stands_still(step, *, rows, waits=None, slot=0):
    found = {
        f'thalweg_watermark_seconds{{step="{step}",slot="{slot}"}}': "60+0",
        f'thalweg_step_records_in_total{{step="{step}"}}': f"9+{rows}",
    }
    return found | ({} if waits is None else {f'thalweg_step_waits_for_watermark{{step="{step}"}}': f"{waits}+0"})


# Each case: the one alert that must fire, if any, and how the worker differs from a healthy one.
CASES = {
    "healthy": (None, {}),
    "idle": (None, IDLE),
    "restoring": (None, RESTORING | {"thalweg_restored_records_total": "0+100"}),
    "gone": ("ThalwegDown", dict.fromkeys(HEALTHY)),
    "no commits": ("ThalwegStalled", {"thalweg_commits_total": "5+0"}),
    "outage": ("ThalwegWaiting", {"thalweg_troubles": "1+0"}),
    "a call that the outage blocks": ("ThalwegWaiting", {"thalweg_brokers_unreachable_seconds": "1+60"}),
    "a hang": ("ThalwegStuck", {"thalweg_stuck_seconds": "0+60"}),
    "one worker of two commits nothing": (
        "ThalwegStalled",
        {
            'thalweg_lag_records{topic="clicks",worker="1"}': "5+0",
            'thalweg_commits_total{worker="1"}': "5+0",
            'thalweg_slots_restoring{worker="1"}': "0+0",
        },
    ),
    "slow brokers": ("ThalwegBackpressure", {"thalweg_backpressure_ratio": "0.7+0"}),
    "growing lag": ("ThalwegFallingBehind", {'thalweg_lag_records{topic="clicks"}': "0+500"}),
    "rebalances": ("ThalwegRebalanceLoop", {"thalweg_rebalances_total": "0+1"}),
    "aborts": ("ThalwegAborting", {"thalweg_aborts_total": "0+1"}),
    "crashes": ("ThalwegWorkerRestarting", {"thalweg_worker_restarts_total": "0+1"}),
    "stuck restore": ("ThalwegRestoreStuck", RESTORING),
    "no standby": ("ThalwegStandbysMissing", {"thalweg_standbys_missing": "2+0"}),
    "time stands still": ("ThalwegWatermarkStalled", {'thalweg_watermark_seconds{step="count"}': "60+0"}),
    "time stands still in one slot": ("ThalwegWatermarkStalled", stands_still("count", rows=1000, waits=1, slot=3)),
    "a join with a quiet table": (
        None,
        stands_still("products", rows=0, waits=0) | stands_still("enriched", rows=1000, waits=0),
    ),
    "a quiet table in an older image": (None, stands_still("products", rows=0)),
    "a quiet partition of a busy topic": (None, stands_still("clicks", rows=1000, waits=0)),
    "late": ("ThalwegLateRecords", {'thalweg_records_late_total{step="count"}': "0+20"}),
    "dead letters": ("ThalwegDeadLetters", {'thalweg_records_dead_lettered_total{step="count"}': "0+1"}),
    "disk": ("ThalwegDiskFilling", {"thalweg_state_bytes": "7600000000+0"}),
    "memory": ("ThalwegMemoryHigh", {"thalweg_resident_memory_bytes": "950+0"}),
}


@pytest.fixture(scope="module")
def rendered():
    values = FOUR_VALUES | {option: {"enabled": True} for option in ("serviceMonitor", "alerts", "dashboard")}
    text = run(kubernetes_tool("helm"), "template", "shop", CHART, "-n=default", "-f=-", stdin=json.dumps(values))
    return {resource["kind"]: resource for resource in yaml.safe_load_all(text.stdout)}


@pytest.fixture(scope="module")
def rules(rendered):
    return rendered["PrometheusRule"]["spec"]["groups"][0]["rules"]


@pytest.fixture(scope="module")
def panel_queries(rendered):
    (dashboard,) = rendered["ConfigMap"]["data"].values()
    targets = [target for panel in json.loads(dashboard)["panels"] for target in panel["targets"]]
    return [target["expr"].replace("$__rate_interval", "5m") for target in targets]


def promtool(*words, **options):
    return run(installed("promtool") / "promtool", *words, **options)


def write_rules(path, rules):
    path.write_text(json.dumps({"groups": [{"name": "thalweg", "rules": rules}]}))
    return path


def series(name, values):
    metric, _, labels = name.rstrip("}").partition("{")
    matchers = [f'{label}="{value}"' for label, value in TARGET.items()] + [labels]
    return {"series": f"{metric}{{{','.join(matchers)}}}", "values": f"{values}x60"}


def test_each_alert_fires_on_its_own_fault_and_on_nothing_else(rules, tmp_path):
    assert {alert for alert, _ in CASES.values() if alert} == {rule["alert"] for rule in rules}
    tests = [
        {
            "name": case,
            "interval": "1m",
            "input_series": [series(name, values) for name, values in (HEALTHY | changes).items() if values],
            "promql_expr_test": [
                {
                    "expr": 'count by (alertname) (ALERTS{alertstate="firing"})',
                    "eval_time": "55m",
                    "exp_samples": [{"labels": f'{{alertname="{alert}"}}', "value": 1}] if alert else [],
                }
            ],
        }
        for case, (alert, changes) in CASES.items()
    ]
    files = [str(write_rules(tmp_path / "rules.json", rules))]
    (tmp_path / "tests.json").write_text(json.dumps({"rule_files": files, "tests": tests}))
    assert "SUCCESS" in promtool("test", "rules", tmp_path / "tests.json").stdout


def test_every_panel_query_parses(panel_queries, tmp_path):
    as_rules = [{"record": f"panel{index}", "expr": query} for index, query in enumerate(panel_queries)]
    assert panel_queries
    assert "SUCCESS" in promtool("check", "rules", write_rules(tmp_path / "rules.json", as_rules)).stdout


def test_every_metric_and_label_in_a_rule_or_panel_is_in_a_real_scrape(rules, panel_queries, shop, start_instance):
    port = start_instance().get_exposed_port(8080)
    start_instance()  # For the first to follow.
    shop.click(2000)
    eventually(shop.results, "the first results")
    wanted = set()
    for query in [rule["expr"] for rule in rules] + panel_queries:
        wanted |= {(metric, "app") for metric in re.findall(r"(\w+)\{", query)}
        for labels, metric in re.findall(r"by \(([^)]*)\) [\w(]*\((\w+)\{", query):
            wanted |= {(metric, label) for label in labels.split(", ") if label not in TARGET}
    assert ("thalweg_lag_records", "topic") in wanted
    wanted = {each for each in wanted if each[0] != "thalweg_delivery_lag_records"}  # This app has no destination.

    def missing():
        samples = [
            sample for family in text_string_to_metric_families(get(port, "/metrics")[1]) for sample in family.samples
        ]
        return wanted - {(sample.name, label) for sample in samples for label in sample.labels}

    try:
        eventually(lambda: not missing(), "every metric")
    finally:
        print("missing:", missing())
    waiting = re.findall(r'^thalweg_step_waits_for_watermark\{.*step="(.*?)".*\} 1', get(port, "/metrics")[1], re.M)
    assert waiting == ["per-minute"]
    promtool("check", "metrics", stdin=get(port, "/metrics")[1])
