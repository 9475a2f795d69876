"""A reset or a rescale runs only when it is asked for. Each step gives the Jobs' Pods that it caused."""

import json
import random

import pytest
import yaml

from tests.cli.in_memory import Deployed
from tests.deploy.cluster import FOUR_VALUES
from tests.deploy.tools import CHART, HERE, eventually

pytestmark = pytest.mark.containers

RELEASED = HERE / "released" / "thalweg-0.1.0.tgz"
PLAN, RESET, NOTHING = [["reset"]], [["reset", "--yes"]], []
CONFIRM, OFF = "reset.enabled=true,reset.confirm=true", "reset.enabled=false,reset.confirm=false"
CONFIRMED = {"reset": {"enabled": True, "confirm": True}}


def upgrade(release, changes, *flags, chart=CHART, check=True):
    words = ["upgrade", "shop", chart, "--reuse-values", f"--set={changes}", *flags]
    return release.serving_jobs(lambda: release.helm(*words, check=check))


def rollback(release, revision, *flags, check=True):
    return release.serving_jobs(lambda: release.helm("rollback", "shop", revision, *flags, check=check))


def sync(release, reset, finish=None, chart=CHART, **values):
    """Does as Argo CD's manual says that it does: renders, applies, and prunes what it may."""
    values = json.dumps(FOUR_VALUES | values | {"reset": reset})
    rendered = list(yaml.safe_load_all(release.helm("template", "shop", chart, "-f=-", stdin=values).stdout))
    hooks = {each["metadata"].get("annotations", {}).get("helm.sh/hook") for each in rendered}
    assert hooks == {None}, "Argo CD would run a hook at each sync"
    wanted = {(each["kind"], each["metadata"]["name"]) for each in rendered}

    def apply():
        release.kubectl("apply", "--filename=-", stdin=yaml.safe_dump_all(rendered))
        for each in release.get("jobs,secrets"):
            kept = "Prune=false" in each["metadata"]["annotations"].get("argocd.argoproj.io/sync-options", "")
            if not kept and (each["kind"], each["metadata"]["name"]) not in wanted:
                release.kubectl("delete", each["kind"], each["metadata"]["name"])

    return apply() if finish is False else release.serving_jobs(apply, finish)


def time_out(release, values=CONFIRMED):
    """Confirms a reset whose Pod does not start while Helm waits."""
    assert release.deploy(values, "--timeout=2s", check=False).returncode != 0
    eventually(lambda: [pod for pod in release.pods("reset") if pod["status"]["phase"] == "Pending"], "its Pod")


def replicas(release):
    return release.get("statefulsets")[0]["spec"]["replicas"]


def test_neither_a_rollback_nor_reused_values_repeat_a_reset(release):
    release.deploy()
    assert (upgrade(release, "reset.enabled=true"), replicas(release)) == (PLAN, 2)
    assert (upgrade(release, "reset.confirm=true"), replicas(release)) == (RESET, 0)
    assert upgrade(release, "workers=2") == NOTHING
    assert "NO RESET WAS RUN" in release.helm("get", "notes", "shop").stdout
    assert (upgrade(release, OFF), replicas(release), release.names("jobs")) == (NOTHING, 2, [])

    for flags in ([], ["--no-hooks"]):
        assert (rollback(release, 3, *flags), replicas(release)) == (NOTHING, 0)
        assert upgrade(release, "workers=3") == NOTHING
        assert (upgrade(release, OFF), replicas(release)) == (NOTHING, 2)

    assert (upgrade(release, CONFIRM), replicas(release)) == (NOTHING, 0), "the values of the first reset"
    assert upgrade(release, "reset.id=again") == RESET
    assert upgrade(release, "reset.to=latest,reset.keep={a}") == [["reset", "--to=latest", "--keep=a", "--yes"]]


def test_a_rescale_is_planned_and_confirmed_and_never_repeated(release):
    plan, rescale = [["rescale", "--slots=8"]], [["rescale", "--slots=8", "--yes"]]
    release.deploy(chart=RELEASED)  # Its values, which are reused, have no `rescale`.
    assert (upgrade(release, "rescale.enabled=true,rescale.slots=8"), replicas(release)) == (plan, 2)
    assert (upgrade(release, "rescale.confirm=true"), replicas(release)) == (rescale, 0)
    assert upgrade(release, "rescale.slots=16") == [["rescale", "--slots=16", "--yes"]]
    assert (upgrade(release, "rescale.enabled=false,rescale.confirm=false"), replicas(release)) == (NOTHING, 2)
    assert rollback(release, 3) == NOTHING
    assert upgrade(release, "workers=2") == NOTHING
    assert "NO RESCALE WAS RUN" in release.helm("get", "notes", "shop").stdout


@pytest.mark.parametrize("seed", [3])
def test_random_sequences_run_only_what_was_just_asked_for(release, seed, monkeypatch):
    """A request is asked for the first time that it is made, and whenever it comes straight after its plan."""
    monkeypatch.setenv("HELM_MAX_HISTORY", "0")
    chance, made, planned = random.Random(seed), set(), None
    release.deploy()
    for revision in range(1, 21):
        step = chance.choice(["plan", "confirm", "confirm", "confirm", "stall", "off", "reuse", "rollback", "rollback"])
        request = chance.choice(["", "", "b"]) if planned is None else planned
        values = {"reset": {"enabled": step != "off", "confirm": step in ("confirm", "stall"), "id": request}}
        asked = values["reset"]["confirm"] and (request not in made or request == planned)
        print(revision + 1, step, repr(request), asked)
        if step == "stall" and asked:
            time_out(release, values)
            step, asked = "rollback", False
        if step == "rollback":
            target = chance.randint(1, len(json.loads(release.helm("history", "shop", "-o=json").stdout)) - 1 or 1)
            release.helm("rollback", "shop", target, *chance.choice([[], ["--no-hooks"]]))
            ran = release.serving_jobs(bool)
        elif step == "reuse":
            ran = upgrade(release, f"workers={revision}")
        else:
            ran = release.serving_jobs(lambda values=values: release.deploy(values))
        assert [args for args in ran if "--yes" in args] == (RESET if asked else NOTHING)
        if values["reset"]["confirm"]:
            made.add(request)
        planned = request if step == "plan" else None
        if step == "reuse":  # It shows a plan again, if the values have one.
            last = json.loads(release.helm("get", "values", "shop", "-o=json").stdout).get("reset")
            planned = last["id"] if ran == PLAN else None


@pytest.mark.parametrize("asked_in", ["an upgrade", "the install", "the released chart"])
def test_the_values_of_a_reset_come_back_after_a_failed_upgrade_and_do_nothing(release, asked_in):
    if asked_in == "an upgrade":
        release.deploy()
    chart = RELEASED if asked_in == "the released chart" else CHART
    assert release.serving_jobs(lambda: release.deploy(CONFIRMED, chart=chart)) == RESET
    # No Pod becomes ready here, so Helm gives up while the app is running.
    assert (upgrade(release, OFF, "--wait", "--timeout=3s", check=False), replicas(release)) == (NOTHING, 2)
    assert (upgrade(release, "workers=2"), replicas(release)) == (NOTHING, 0)
    assert upgrade(release, "reset.id=again") == RESET


def test_a_reset_that_has_not_finished_can_be_tried_again_or_called_off(release):
    release.deploy()
    time_out(release)
    (first,) = release.get("jobs")
    time_out(release)
    assert [job["metadata"]["uid"] == first["metadata"]["uid"] for job in release.get("jobs")] == [False]
    release.deploy()
    release.wait_for_pods(0, "reset")
    assert release.serving_jobs(lambda: release.deploy(CONFIRMED)) == NOTHING


@pytest.mark.parametrize("way", ["rollback", "rollback --no-hooks", "upgrade --no-hooks", "sync"])
def test_a_reset_that_is_called_off_cannot_start_later(release, way):
    if way == "sync":
        sync(release, CONFIRMED["reset"], finish=False)
        assert release.secret_variables(*release.wait_for_pods(1, "reset")) == {"THALWEG_REQUEST": "helm"}
        sync(release, {}, finish=False)
    else:
        release.deploy()
        time_out(release)
        verb, *flags = way.split()
        release.deploy({}, *flags) if verb == "upgrade" else release.helm(verb, "shop", 1, *flags)
    if way == "rollback":
        release.wait_for_pods(0, "reset")
    else:
        assert release.secret_variables(*release.pods("reset")) is None


@pytest.mark.parametrize("chart", [CHART, RELEASED], ids=["this chart", "the released chart"])
def test_the_command_serves_a_request_once_when_its_job_is_made_again(release, chart, monkeypatch):
    app = Deployed(monkeypatch)

    def finish(pod):
        (container,) = pod["spec"]["containers"]
        kubelets = {"HOSTNAME": pod["metadata"]["name"], "KUBERNETES_SERVICE_HOST": "10.96.0.1"}
        app.thalweg(*container["args"], env=kubelets | release.secret_variables(pod))
        release.report(pod, {"phase": "Succeeded"})

    for is_first in (True, False):
        app.work()
        assert sync(release, CONFIRMED["reset"], finish, chart) == RESET
        assert app.has_state != is_first
        release.kubectl("delete", "jobs", "--all")


def test_the_released_way_to_reset_works_any_number_of_times(release, monkeypatch):
    app = Deployed(monkeypatch)

    def finish(pod):
        (container,) = pod["spec"]["containers"]
        again = {each["name"]: each["value"] for each in container["env"] if each["name"] == "THALWEG_AGAIN"}
        app.thalweg(*container["args"], env=again | release.secret_variables(pod))
        release.report(pod, {"phase": "Succeeded"})

    release.deploy()
    for _ in range(2):
        app.work()
        for values in ({"reset": {"enabled": True}}, CONFIRMED):
            assert app.has_state
            release.serving_jobs(lambda values=values: release.deploy(values), finish)
        assert not app.has_state


def test_a_reset_that_came_with_the_install_is_not_repeated(release):
    assert release.serving_jobs(lambda: release.deploy(CONFIRMED)) == RESET
    assert upgrade(release, "workers=2") == NOTHING
    assert upgrade(release, OFF) == NOTHING
    assert rollback(release, 1, check=False) == NOTHING


def test_a_sync_serves_each_request_once(release):
    confirmed = {"enabled": True, "confirm": True}
    assert sync(release, {"enabled": True}) == PLAN
    assert sync(release, {"enabled": True}, image={"repository": "shop", "tag": "2"}) == PLAN
    assert (sync(release, confirmed), replicas(release)) == (RESET, 0)
    assert sync(release, confirmed) == NOTHING
    assert (sync(release, {}), replicas(release)) == (NOTHING, 2)
    assert sync(release, confirmed) == NOTHING
    assert sync(release, confirmed | {"id": "second"}) == RESET
    assert sync(release, confirmed) == NOTHING


@pytest.mark.parametrize("upgraded", ["during the reset", "after it"])
def test_a_rollback_to_a_reset_by_the_released_chart_fails_and_loses_nothing(release, upgraded):
    release.deploy(chart=RELEASED)
    assert upgrade(release, CONFIRM, chart=RELEASED) == RESET
    if upgraded == "after it":
        assert upgrade(release, OFF, chart=RELEASED) == NOTHING
    assert upgrade(release, "workers=2") == NOTHING
    assert (upgrade(release, OFF), replicas(release)) == (NOTHING, 2)

    for flags in ([], [], ["--cleanup-on-fail", "--no-hooks"]):
        assert rollback(release, 2, *flags, check=False) == NOTHING
        assert json.loads(release.helm("history", "shop", "-o=json").stdout)[-1]["status"] == "failed"
    assert (upgrade(release, OFF), replicas(release)) == (NOTHING, 2)
    assert (rollback(release, 1), replicas(release)) == (NOTHING, 2)
    assert rollback(release, 2, check=False) == NOTHING
    assert upgrade(release, f"{CONFIRM},reset.id=new") == RESET

    release.helm("uninstall", "shop")
    eventually(lambda: set(release.names("jobs,secrets")) <= {"shop-reset"}, "the guards to go with the release")
