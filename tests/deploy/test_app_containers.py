"""An app's own image against Kafka, all through testcontainers."""

import pytest

from tests.deploy.shop import get, served_totals
from tests.deploy.tools import eventually

pytestmark = pytest.mark.containers


def wait_until_working(instance, shop):
    """Feeds the app until this instance has a share of the work."""

    def has_read_records():
        shop.click(50)
        _, scrape = get(instance.get_exposed_port(8080), "/metrics")
        counters = [line for line in scrape.splitlines() if line.startswith("thalweg_records_in_total")]
        return any(float(line.split()[-1]) for line in counters)

    eventually(has_read_records, "an instance to take part")


def test_one_is_killed_a_third_is_added_and_the_results_equal_the_batch_answer(shop, start_instance):
    first, second = start_instance(), start_instance()
    wait_until_working(first, shop)
    wait_until_working(second, shop)
    shop.click(5000)
    eventually(shop.results, "the first results")

    shop.click(5000)
    first.get_wrapped_container().kill()
    assert first.wait() == 137
    third = start_instance()
    wait_until_working(third, shop)
    shop.click(5000)
    shop.close_windows()

    totals, answer = shop.totals(), shop.batch_answer()
    eventually(lambda: served_totals(third.get_exposed_port(8080), totals) == totals, "every total from one instance")
    eventually(lambda: len(shop.results()) >= len(answer), "the last windows")
    for instance in (second, third):
        instance.get_wrapped_container().stop(timeout=50)
        assert instance.wait() == 0, "as PID 1 it must handle SIGTERM itself"
    assert shop.results() == answer
