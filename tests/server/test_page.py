"""The live page of a healthy app, in Chromium: its token, its users' data, and how it keeps up with the app."""

import json

from tests.server.front import in_front_of
from tests.server.rig import now
from thalweg.broker.interface import Records
from thalweg.broker.partitioner import partition_for

TOKEN = "open-sesame"
MARKUP = '<img src=x onerror="document.title=1">'
# Step and topic names cannot hold markup, but the name of the file that a step is written in can.
MARKED_UP_APP = f"""
def slow(n) -> int:
    time.sleep(0.005)
    if n < 0:
        raise ValueError({MARKUP!r})
    return n

numbers = app.stream(IN, idle_after=None, on_error=DeadLetter(app.name + "-dead"))
slowed = eval(compile("numbers.map(slow)", {MARKUP!r}, "eval"))
slowed.group_by(str, key=str, name="by-value").window(Tumbling(minutes(1))).count(name="per-minute")
app.expose(numbers.map(lambda n: [{MARKUP!r}, n + 2**60]).typed(list[str | int]).to_table(name="latest"))
app.expose(app.table(Topic(app.name + "-raw", key=bytes, value=int), name="raw"))
app.expose_dead_letters()
app.expose_hot_keys()
"""
STORES_APP = """
numbers = app.stream(IN, idle_after=None)
app.expose(numbers.count(name="counts"))
app.expose(numbers.window(Tumbling(days(1))).count(name="daily"))
"""


def test_a_page_behind_a_token_shows_users_data_as_text(rig, tab):
    rig.write_app(MARKED_UP_APP, more_topics=["dead", "raw"])
    instance = rig.start("a", token=TOKEN)
    key = f"</pre>{MARKUP}/../?& +"
    silent = 1 - partition_for(key.encode(), 2)
    rig.send([(key, -1), *[(key, 1)] * 300], at=now())

    with in_front_of(instance) as front:
        tab.open(front.server_port)
        tab.shown("#state", "locked")
        tab.type("token", "wrong\n")
        tab.shown("#problems", "That token was refused")
        tab.type("token", TOKEN + "\n")

        tab.shown("#problems", f"Partition {silent} of '{rig.input}' has had no record")
        assert tab.shown(".step.slowest", MARKUP)[0].startswith("map")
        assert all(tab.shown(f"#{plot} path.curve") for plot in ("throughput", "latency", "lag"))

        [letter] = tab.shown("#dead-letters .letter", f"ValueError: {MARKUP}")
        assert f"{rig.input}, partition {1 - silent}, offset 0key {key} value -1" in letter
        tab.shown("#hot-keys td", key)
        assert {row["Share"] for row in tab.rows("#hot-keys") if row["Key"] == key} == {"100%"}

        rig.wait_until("the last row", lambda: rig.thalweg.caught_up(rig.name, rig.input))
        tab.type("key", key + "\n")
        assert json.loads(tab.shown("#answer pre")[0]) == {"key": key, "value": [MARKUP, 1 + 2**60]}
        tab.click("#browse")
        tab.shown("#answer td")
        [row] = tab.rows("#answer")
        assert (row["Key"], json.loads(row["Value"])) == (key, [MARKUP, 1 + 2**60])
        assert tab.run("return document.querySelectorAll('img').length") == 0
        assert tab.browser.title == f"{rig.name} · troubled · thalweg"

        awkward_keys_are_legible_and_can_be_looked_up(rig, tab, 1 - silent)

        tab.click("#raw-status")
        assert json.loads(tab.shown("#raw pre")[0])["app"] == rig.name
        tab.click("#raw-close")

        selections_survive(rig, tab, 1 - silent)

        backgrounds = set()
        for scheme in ("light", "dark"):
            tab.set_scheme(scheme)
            backgrounds.add(tab.run("return getComputedStyle(document.body).backgroundColor"))
        assert len(backgrounds) == 2
        loaded = tab.run("return performance.getEntriesByType('resource').map(each => each.name)")
        assert {url.split("/")[2] for url in loaded} == {f"127.0.0.1:{front.server_port}"}
        assert TOKEN not in "".join([*front.access_log, tab.browser.current_url, instance.process.log])


def awkward_keys_are_legible_and_can_be_looked_up(rig, tab, partition):
    def looked_up():
        return json.loads(tab.shown("#answer pre")[0])["value"]

    keys = [b"", b'{"base64":"/w=="}', b"\x80", b"\xff", b"line\nbreak", b"L" * 3000]
    rig.send([(key, number) for number, key in enumerate(keys)], topic="raw")
    rig.wait_until("the rows", lambda: rig.thalweg.caught_up(rig.name, f"{rig.name}-raw"))
    tab.choose("raw")
    for typed, number in {'{"base64":"gA=="}': 2, '{"base64":"/w=="}': 1}.items():
        tab.type("key", typed + "\n")
        assert looked_up() == number

    tab.shown("#hot-keys [data-store=raw]", "(empty)")
    tab.click("#hot-keys [data-store=raw][data-key='']")
    assert looked_up() == 0
    for key, number in {"/w==": 3, "bGluZQpicmVhaw==": 4}.items():
        tab.type("key", "")
        tab.click("#browse")
        tab.shown("#answer td")
        tab.click(f"#answer [data-key='{key}']")
        assert looked_up() == number
    tab.click("#lookup button")
    assert looked_up() == 4
    assert tab.each("#hot-keys [data-start]", "e.offsetHeight < 100") == [True]
    tab.click("#hot-keys [data-start]")
    tab.shown("#answer td")
    assert tab.rows("#answer")[0]["Value"] == "5"

    # The first would reverse all that follows it. The second runs from right to left.
    for text in ("\u2069\u202eevil", "\u05d0\u05d1"):
        # The other partition has to stay silent.
        key = next(key for n in range(99) if partition_for((key := f"{n}{text}").encode(), 2) == partition)
        rig.send([(key, -1)], at=now())
    tab.shown("#dead-letters .letter", r"\u2069\u202eevil value -1")
    tab.shown("#dead-letters .letter", "\u05d0\u05d1")
    assert set(tab.each(".letter .datum", "getComputedStyle(e).unicodeBidi")) == {"isolate"}
    assert not {"\u2069", "\u202e"} & set(tab.texts("body")[0])
    tab.shown("#losses", f"thalweg tail APP {rig.name}-dead --details")


def selections_survive(rig, tab, partition):
    def lose_a_record():
        rig.thalweg.produce(rig.input, Records([None], [b"1"], [now()]), partition)

    def select(element):
        dropped = "[...document.querySelectorAll('#losses .entry')].find(e => e.textContent.includes('no key'))"
        tab.run(f"getSelection().selectAllChildren({dropped}.{element})")
        return selected()

    def selected():
        return tab.run("return getSelection().toString()")

    lose_a_record()
    tab.shown("#losses", "dropped 1 record with no key")
    remedy = select("lastChild")
    lose_a_record()
    tab.shown("#losses", "dropped 2 records with no key")
    assert selected() == remedy != ""

    # Selected text that would change is kept, and is marked as not current.
    count = select("firstChild")
    lose_a_record()
    tab.shown("#losses[data-paused]", "dropped 2 records")
    assert selected() == count
    tab.run("getSelection().removeAllRanges()")
    tab.shown("#losses:not([data-paused])", "dropped 3 records")


def test_stores_can_be_queried_and_browsed_through_a_proxy_and_a_redeploy(rig, tab):
    rig.write_app(STORES_APP)
    instance = rig.start("a")
    keys = sorted(["slow", *(f"key-{number:02}" for number in range(29))])
    rig.send([(key, 1) for key in keys])
    rig.wait_until("the counts", lambda: rig.thalweg.caught_up(rig.name, rig.input))

    with in_front_of(instance) as front:
        tab.open(front.server_port)
        tab.shown("#dead-letters", "expose_dead_letters")
        tab.shown("#hot-keys", "expose_hot_keys")

        the_last_look_up_wins(tab, front)
        pages_turn(tab, keys)
        the_pages_own_time_is_accepted(tab)
        failures_are_put_in_words(tab, front)

        # A real hand-over of so little state is over between two refreshes.
        front.edit_status = lambda body: body.replace(b'"moving_to":null', b'"moving_to":"b"')
        tab.shown("#slots .pill", "to b")

        # As many stores as before, of which one is another.
        instance.process.stop()
        source = rig.thalweg.folder / "served.py"
        source.write_text(source.read_text().replace('"counts"', '"totals"'))
        front.instance = rig.start("a", "--accept-change", "counts", "--accept-change", "totals")
        rig.wait_until("the new list", lambda: tab.each("#store", "[...e].map(o => o.text)") == [["daily", "totals"]])
        assert tab.each("#store", "e.value") == ["daily"]


def the_last_look_up_wins(tab, front):
    tab.type("key", "slow\n")
    assert tab.texts("#answer[aria-busy=true]") == ["Looking up slow…"]
    tab.type("key", "key-07\n")
    assert json.loads(tab.shown("#answer pre")[0]) == {"key": "key-07", "value": 1}

    front.release.set()
    asked = "return performance.getEntriesByType('resource').map(each => each.name.split('/').at(-1))"
    tab.wait_until("the slow answer, and a refresh", lambda: "counts?key=slow" in tab.run(asked)[:-1])
    assert json.loads(tab.texts("#answer[aria-busy=false] pre")[0])["key"] == "key-07"


def pages_turn(tab, keys):
    def page(number):
        tab.shown("#answer .pager", f"Page {number} ")
        return [row["Key"] for row in tab.rows("#answer")], tab.texts(".pager button:enabled")

    tab.type("key", "")
    tab.click("#browse")
    assert page(1) == (keys[:25], ["Next"])
    tab.click("#next")
    assert page(2) == (keys[25:], ["Previous"])
    tab.click("#previous")
    assert page(1) == (keys[:25], ["Next"])
    tab.type("key", "key-28")
    tab.click("#browse")
    assert page(1) == (["key-28", "slow"], [])


def the_pages_own_time_is_accepted(tab):
    tab.choose("daily")
    tab.type("from", tab.shown("#partitions time", "UTC")[0])
    tab.type("key", "key-07\n")
    assert [window["value"] for window in json.loads(tab.shown("#answer pre")[0])["value"]] == [1]
    assert not tab.texts("#answer .warn")
    tab.type("to", "1000\n")
    tab.shown("#answer .warn", "From is later than To")
    tab.type("to", "")
    tab.type("from", "yesterday\n")
    tab.shown("#answer .refused", "400: from is")
    tab.type("from", "")


def failures_are_put_in_words(tab, front):
    tab.run("document.getElementById('key').value = 'k'.repeat(20_000)")
    tab.click("#lookup button")
    tab.shown("#answer .refused", "holds nothing for this key")
    # The proxy's own limit is 64 KiB, and it refuses in HTML.
    tab.run("document.getElementById('key').value = 'k'.repeat(70_000)")
    tab.click("#lookup button")
    tab.shown("#answer .refused", "The key may be too long")

    front.is_broken = True
    tab.type("key", "key-07\n")
    tab.shown("#answer .refused", "The reply (HTTP 502) is not JSON")
    tab.shown("#problems", "The reply (HTTP 502) is not JSON")
    front.is_broken = False
