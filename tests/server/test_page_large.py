"""The live page of a large app, on a laptop, a wide screen and a phone."""

import itertools
from uuid import uuid4

import pytest

from tests.server.browser import SCREENS
from tests.server.large_app import PARTITIONS, SILENT, SLOWEST, large_app, send_orders
from tests.server.rig import Rig
from tests.support.commands import Commands

BOX = "e.getBoundingClientRect().toJSON()"


@pytest.fixture(scope="module")
def large(kafka, tmp_path_factory):
    with (
        Commands(tmp_path_factory.mktemp("large"), kafka.address) as thalweg,
        large_app(rig := Rig(thalweg, f"large-{uuid4().hex[:8]}")) as instance,
    ):
        send_orders(rig)

        def is_settled(status):
            held_by = [[each["partition"] for each in wait["held_by"]] for wait in status["waiting"]]
            return status["lag"] == 0 and status["slowest_step"] == SLOWEST and held_by.count([SILENT]) >= 2

        instance.status_when("the orders to be processed", is_settled)
        yield rig, instance


@pytest.fixture
def rig(large):
    return large[0]


def is_within(inner, outer):
    return all(inner[side] >= outer[side] - 1 for side in ("left", "top")) and all(
        inner[side] <= outer[side] + 1 for side in ("right", "bottom")
    )


def overlap(a, b):
    return a["left"] < b["right"] and b["left"] < a["right"] and a["top"] < b["bottom"] and b["top"] < a["bottom"]


def window(tab):
    return tab.run("return {left: 0, top: 0, right: innerWidth, bottom: innerHeight}")


def whole_graph_is_in_its_frame(tab):
    [frame] = tab.each("#frame", BOX)
    return all(is_within(box, frame) for box in tab.each(".step", BOX))


@pytest.mark.parametrize("screen", SCREENS)
def test_everything_can_be_read(large, tab, screen):
    rig, instance = large
    steps = instance.get("/status").json["steps"]
    assert len(steps) == 27
    tab.open(instance.port, SCREENS[screen])

    assert tab.shown("#slowest .headline") == [SLOWEST]
    assert tab.texts("#holder .headline") == [f"Partition {SILENT} of {rig.input}"]
    assert all(is_within(tile, window(tab)) for tile in tab.each(".tiles .card", BOX))
    assert tab.run("return document.documentElement.scrollWidth") == SCREENS[screen][0]

    tab.shown("#dead-letters .letter")
    cut_off = "e.scrollWidth > e.clientWidth + 1 && e.textContent.slice(0, 200)"
    assert not any(tab.each(".card, .scroll, .step, .step p, td", cut_off))
    assert set(tab.each("#partitions td:nth-child(2) span", "e.getClientRects().length")) == {1}
    owners = tab.each("#partitions td:nth-child(3) span", "[e.title, e.getClientRects().length].join()")
    assert set(owners) == {"orders-7d9c5b6f4-x2x8q,1"}
    assert not any(tab.each(".step", "e.scrollHeight > e.clientHeight + 1 && e.textContent"))

    assert tab.each(".step", "e.dataset.step") == [step["id"] for step in steps]
    assert len(tab.texts(".edge")) == sum(len(step["inputs"]) for step in steps)
    assert tab.texts(".step.slowest .title") == [SLOWEST]
    assert whole_graph_is_in_its_frame(tab)
    assert not any(overlap(*pair) for pair in itertools.combinations(tab.each(".step", BOX), 2))
    as_drawn = "parseFloat(getComputedStyle(e).fontSize) * e.getBoundingClientRect().width / e.offsetWidth"
    assert min(tab.each(".step .title", as_drawn)) > 8.5

    [fitted] = tab.each(".step.slowest", BOX)
    for _ in range(2):
        tab.click("#zoom-in")
    assert tab.each(".step.slowest", BOX)[0]["width"] > 1.5 * fitted["width"]
    assert not whole_graph_is_in_its_frame(tab)
    tab.click("#zoom-fit")
    assert whole_graph_is_in_its_frame(tab)

    tab.click("#slowest button")
    [slowest], [frame] = tab.each(".step.slowest", BOX), tab.each("#frame", BOX)
    assert is_within(slowest, frame)
    assert is_within(slowest, window(tab))
    assert any("p99" in text for text in tab.texts(".step.slowest .detail"))


def test_rows_are_sorted_and_stay_put_through_refreshes(large, tab):
    rig, instance = large
    tab.open(instance.port)
    tab.shown("#partitions td")
    assert tab.rows("#steps")[0]["Step"] == SLOWEST
    rows = tab.rows("#partitions")
    assert len(rows) == 4 * PARTITIONS
    assert (rows[0]["Topic"], rows[0]["#"]) == (rig.input, str(SILENT))
    assert tab.texts("#partitions tr.holds") == tab.texts("#partitions tbody tr")[:1]

    def numbers():
        return [int(row["#"]) for row in tab.rows("#partitions")]

    tab.click("#zoom-in")
    tab.click("#partitions th:nth-child(2) button")
    assert numbers() == sorted(numbers())
    tab.click("#partitions th:nth-child(2) button")
    assert numbers() == sorted(numbers(), reverse=True)

    tab.run("for (const e of document.querySelectorAll('#frame, #inputs .scroll')) e.scrollTop = 150")
    [delivery] = tab.rows("#deliveries")
    send_orders(rig)
    rig.wait_until("a refresh", lambda: tab.rows("#deliveries")[0]["Lag, in rows"] != delivery["Lag, in rows"])
    assert tab.each("#frame, #inputs .scroll", "e.scrollTop") == [150, 150]
    assert tab.texts(":focus") == ["#"]
    assert numbers() == sorted(numbers(), reverse=True)


def test_a_destinations_lag_and_outage_are_shown(large, tab):
    instance = large[1]
    tab.open(instance.port)
    tab.shown("#deliveries td", "down for")

    def agree():
        [row], [delivery] = tab.rows("#deliveries"), instance.get("/status").json["deliveries"]
        return delivery["lag"] and (row["Step"], row["Lag, in rows"]) == (delivery["step"], f"{delivery['lag']:,}")

    tab.wait_until("the destination's lag", agree)
