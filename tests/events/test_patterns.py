"""Patterns, by example. A text is one key's records, a letter each millisecond, and a step takes some letters."""

import pytest

from thalweg.dsl import DeadLetter, Topic, Topology, Tumbling, Windowed
from thalweg.dsl import milliseconds as ms
from thalweg.testing import Driver

IN = Topic("in", key=str, value=str)
MATCHES, TIMED_OUT = Topic("matches", key=str, value=str), Topic("timed-out", key=str, value=str)


def spell(part):
    return part if isinstance(part, str) else f"[{''.join(part)}]"


def build(pattern, within=5, **options):
    app = Topology("app")
    stream = app.stream(IN, on_error=DeadLetter("dead"))
    found = pattern(lambda letters: stream.filter(lambda value: value[0] in letters))
    found = found.within(ms(within), name="pattern", **options)
    found.map(lambda match: "".join(map(spell, match))).to(MATCHES)
    found.timed_out.map(spell).to(TIMED_OUT)
    return app, found


def send(driver, text):
    for time, letter in enumerate(text):
        driver.send(IN, "key", f"{letter}{time}", timestamp=100 + time)


def values(driver, topic):
    return " ".join(value for _, value in driver.read(topic))


def a_then_b(of):
    return of("a").followed_by(of("b"))


@pytest.mark.parametrize(
    ("pattern", "options", "text", "matches", "timed_out"),
    [
        (a_then_b, {}, "aaabb", "a0b3", ""),
        (a_then_b, {"overlap": True}, "aaabb", "a0b3 a1b3 a2b3", ""),
        (a_then_b, {}, "a...ba....b", "a0b4", "a5"),
        (a_then_b, {"max_partial": 2}, "aaab", "a1b3", "a0"),
        (lambda of: of("a").followed_by(of("b"), strict=True), {}, "aa.b", "a1b3", ""),
        (lambda of: of("ab").followed_by(of("bc")), {}, "bbb", "b0b1", "b2"),
        (lambda of: of("a").followed_by(of("b"), where=lambda a, b: int(b[1]) > int(a[1]) + 1), {}, "abb", "a0b2", ""),
        (lambda of: of("a").pattern().times(2), {}, "aaaaa", "[a0a1] [a2a3]", "[a4]"),
        (lambda of: of("a").pattern().times(2).followed_by(of("b")), {}, "abaab", "[a0a2]b4", ""),
        (lambda of: of("a").pattern().times(2, or_more=True).followed_by(of("b")), {}, "aaab", "[a0a1a2]b3", ""),
        (lambda of: of("a").pattern().times(2, or_more=True), {}, "aaa.aa", "[a0a1a2a4]", "[a5]"),
        (
            lambda of: of("a").followed_by(of("b"), strict=True).times(1, or_more=True),
            {},
            "abbab",
            "a0[b1b2] a3[b4]",
            "",
        ),
        (lambda of: of("a").pattern().not_followed_by(of("b")), {}, "abaa....b", "a2 a3", ""),
        (lambda of: of("a").pattern().not_followed_by(of("x")).followed_by(of("b")), {}, "axbab", "a3b4", ""),
        (lambda of: a_then_b(of).not_followed_by(of("x")), {}, "aab...abx", "a0b2", ""),
    ],
)
def test_example(pattern, options, text, matches, timed_out):
    with Driver(build(pattern, **options)[0]) as driver:
        send(driver, text)
        driver.finish()
        assert (values(driver, MATCHES), values(driver, TIMED_OUT)) == (matches, timed_out)


def test_a_match_waits_for_the_watermark_and_takes_after_its_last_record():
    with Driver(build(a_then_b)[0]) as driver:
        driver.send(IN, "key", "a", timestamp=1, headers={"h": b"first"})
        driver.send(IN, "key", "b", timestamp=3, headers={"h": b"last"})
        driver.advance_watermark(3)
        assert driver.read(MATCHES) == []
        driver.restart(lose_disk=True)
        driver.advance_watermark(4)
        assert [(r.value, r.timestamp, r.headers) for r in driver.read_records(MATCHES)] == [("ab", 3, {"h": b"last"})]


@pytest.mark.parametrize("absence", [False, True])
def test_a_window_waits_for_absences_and_time_outs(absence):
    app, found = build((lambda of: of("a").pattern().not_followed_by(of("b"))) if absence else a_then_b)
    counts = Topic("counts", key=str, value=Windowed[int])
    (found if absence else found.timed_out).window(Tumbling(ms(4))).count(name="count").to(counts)
    with Driver(app) as driver:
        send(driver, "a..a")
        for watermark in range(104, 110):
            driver.advance_watermark(watermark)
        assert driver.read(counts) == [("key", Windowed(100, 104, 2))]


def test_a_record_on_which_where_raises_is_seen_by_no_partial_match():
    def where(first, candidate):
        assert (first, candidate) != ("a1", "b2")
        return True

    with Driver(build(lambda of: of("a").followed_by(of("b"), where=where), overlap=True)[0]) as driver:
        send(driver, "aabb")
        driver.finish()
        assert values(driver, MATCHES) == "a0b3 a1b3"
        assert [
            record.headers["thalweg.offset"] for record in driver.read_records(Topic("dead", key=str, value=bytes))
        ] == [b"2"]
