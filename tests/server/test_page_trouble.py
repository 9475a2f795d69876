"""The live page while things go wrong: in an abort, a hang, an outage of Kafka, and with no contact."""

import signal
from contextlib import closing

import pytest

from tests.faults.proxy import Proxy

UNKNOWN = "\N{EN DASH}"
APP_BODY = """
import os

def gated(n):
    while os.path.exists("closed"):
        time.sleep(0.05)
    return n

app.stream(IN).map(gated).to(OUT)
"""
LINES = "(range => (range.selectNodeContents(e), range.getClientRects().length))(new Range())"
# Where a plot's first curve ends, as a share of the time axis and of the height, and the label at the top.
END_OF_CURVE = """
const svg = document.querySelector(arguments[0] + " svg");
const [bottom, , top] = [...svg.querySelectorAll(".grid")].map((line) => line.getBBox());
const curve = [...svg.querySelectorAll(".curve.a")].at(-1);
const { x, y } = curve.getPointAtLength(curve.getTotalLength());
return [(x - top.x) / top.width, (bottom.y - y) / (bottom.y - top.y), svg.querySelectorAll("text")[2].textContent];
"""


@pytest.fixture
def proxy(kafka):
    """Stands before the broker, and puts its own port into the broker's replies, so that no client goes round it."""
    host, _, port = kafka.address.rpartition(":")
    with closing(Proxy()) as proxy:
        proxy.upstream = int(port)
        theirs, ours = (host.encode() + int(each).to_bytes(4) for each in (port, proxy.address.rpartition(":")[2]))
        proxy.edit_reply = lambda reply: reply.replace(theirs, ours)
        yield proxy


def test_the_page_does_not_pass_old_figures_off_as_current(rig, tab, proxy):
    rig.write_app(APP_BODY, partitions=1)
    instance = rig.start("a", "--brokers", proxy.address).ready()
    tab.open(instance.port)
    rig.send([("k", 1)] * 100)
    rig.wait_until("a rate", lambda: tab.texts("#throughput .figure b") not in ([], ["0"], [UNKNOWN]))
    rig.wait_until("no lag", lambda: tab.texts("#lag .figure b") == ["0"])
    assert tab.texts("#aborts .headline") == ["0"]

    in_a_hang(rig, tab)
    in_an_outage(rig, tab, proxy)
    with_no_contact(rig, tab, instance)


def in_a_hang(rig, tab):
    gate = rig.thalweg.folder / "closed"
    gate.touch()
    rig.send([("k", 1)] * 700)
    tab.shown("#workers .pill", "stuck for")
    assert "served.py" in tab.rows("#workers")[0]["Doing"]
    tab.shown("#slowest.warning .note", "stuck for")
    assert tab.texts(".step.slowest .kind") == ["map"]
    rig.wait_until("no throughput", lambda: tab.texts("#throughput .figure b") == ["0"])
    assert tab.texts("#state") == ["troubled"]
    assert tab.texts("#lag .figure b") == ["700"]
    tab.shown("#busy.warning")
    tab.shown("#latency.old .age", "s old")

    when, height, top = tab.run(END_OF_CURVE, "#lag")
    assert (when > 0.8, round(height * int(top))) == (True, 700)
    when, height, _ = tab.run(END_OF_CURVE, "#throughput")
    assert (when > 0.8, round(height, 3)) == (True, 0)
    assert tab.run(END_OF_CURVE, "#latency")[0] < 0.8
    gate.unlink()
    rig.wait_until("no lag", lambda: tab.texts("#lag .figure b") == ["0"])


def in_an_outage(rig, tab, proxy):
    """It begins with a request to commit, and lasts until that transaction has timed out."""
    proxy.fault = "hold"
    proxy.edit_request = refuse_after_the_fault(proxy)
    rig.send([("k", 1)])
    tab.shown("#backpressure.warning")
    tab.shown("#lag .figure", "unknown while Kafka is away")
    assert tab.texts("#lag .figure b") == [row["Lag"] for row in tab.rows("#partitions")] == [UNKNOWN]
    tab.shown("#inputs.old .age", "s old")

    proxy.edit_request = bytes
    tab.shown("#aborts.warning")
    assert " s ago: " in tab.rows("#workers")[0]["Aborts"]
    # However long the abort's cause is, it breaks no word of the other columns.
    lengthen = "document.querySelector('#workers td:last-child .quiet').textContent = 'a long cause '.repeat(40)"

    def lines_while_it_runs():
        # The outage has ended its session, so some refreshes show "no slot", which may wrap.
        cells = tab.each("#workers td:is(:nth-child(2), :nth-child(4))", f"({lengthen}, [e.textContent, {LINES}])")
        return cells[1][0] == "slot\N{NO-BREAK SPACE}0" and [lines for _, lines in cells]

    assert rig.wait_until("the worker to run its slot", lines_while_it_runs) == [1, 1]
    tab.shown("#throughput .abort")
    rig.wait_until("a gap in the plot of lag", lambda: len(tab.texts("#lag .curve")) > 1)


def refuse_after_the_fault(proxy):
    def edit(request):
        if proxy.fault is None:
            raise ConnectionError("the broker is away")
        return request

    return edit


def with_no_contact(rig, tab, instance):
    instance.process.popen.send_signal(signal.SIGSTOP)
    tab.shown("#state", "no contact")
    assert tab.browser.title == f"{rig.name} · no contact · thalweg"
    # In this order, a later age than this one means a later drawing too.
    end = tab.run(END_OF_CURVE, "#throughput")[0]
    [age] = tab.texts("#data-age")
    assert int(age.removeprefix("figures are ").removesuffix(" s old")) >= 5
    assert tab.each("#lag .figure", "getComputedStyle(e).opacity < 1") == [True]
    rig.wait_until("the age to grow", lambda: tab.texts("#data-age") != [age])
    assert tab.run(END_OF_CURVE, "#throughput")[0] < end

    instance.process.popen.send_signal(signal.SIGCONT)
    rig.wait_until("contact", lambda: "no contact" not in tab.browser.title and not tab.texts("#data-age"))
    instance.process.kill()
    tab.shown("#problems", "does not answer (no connection)")
