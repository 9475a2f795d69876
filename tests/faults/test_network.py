"""Messages that are lost or late, and brokers that die. These tests start brokers of their own."""

import logging
import time
from contextlib import closing, suppress

import pytest
from confluent_kafka import KafkaError

from tests.faults.rig import FLAWLESS, GRACE, WIRED_APP, LedgerRig, transactions
from tests.support.broker_world import World
from thalweg.broker.errors import AbortError, UnavailableError, WriterLostError
from thalweg.broker.interface import GroupOffset
from thalweg.broker.kafka import KafkaBroker
from thalweg.core.clock import SystemClock

pytestmark = [pytest.mark.broker, pytest.mark.timeout(900)]


def strike(ledger, proxy, fault):
    proxy.fault = fault
    ledger.wait_until(f"the proxy to {fault}", lambda: proxy.fault is None)
    ledger.wait_for_progress()


def test_lost_and_late_messages_and_an_outage_lose_and_repeat_nothing(tmp_path, proxied):
    kafka, proxy = proxied
    with LedgerRig(tmp_path, kafka.address) as ledger:
        stays, leaves = (ledger.run(host, "--brokers", proxy.address, *transactions(10)) for host in "ab")
        with ledger.load():
            ledger.wait_for_members(2)
            strike(ledger, proxy, "lose reply")
            strike(ledger, proxy, "lose request")
            proxy.reply_delay = 11.0  # Past the session and the transaction.
            time.sleep(proxy.reply_delay)
            proxy.reply_delay = 0.0
            ledger.wait_for_progress()

            kafka.kill()
            ledger.wait_for_log(stays, "no broker has answered", stays.log.count("no broker has answered") + 1)
            leaves.popen.terminate()
            leaves.wait(timeout=GRACE)
            kafka.restart()
            ledger.wait_for_progress()
        ledger.wait_for_log(stays, "the brokers answer again")  # A probe finds that out, apart from the commits.
        assert ledger.finish(stays) == FLAWLESS


def test_a_stale_request_to_commit_cannot_tear_a_later_transaction(tmp_path, proxied):
    """The request does not say which transaction it is for, so only a new epoch keeps the broker from obeying it."""
    kafka, proxy = proxied
    with LedgerRig(tmp_path, kafka.address, app=WIRED_APP) as ledger:
        flags = ("--brokers", proxy.address, "--instance-id", "a", *transactions(120))
        first = ledger.run("a", *flags)
        with ledger.load():
            strike(ledger, proxy, "hold")
            ledger.trip(first, "a", "outputs")
        assert proxy.release() in (KafkaError.PRODUCER_FENCED, KafkaError.INVALID_PRODUCER_EPOCH)
        assert ledger.finish(ledger.run("a", *flags)) == FLAWLESS


@pytest.mark.parametrize("ending", ["commit", "abort"])
def test_a_writer_is_renewed_only_after_a_request_to_end_that_was_repeated(proxied, unique, caplog, ending):
    _, proxy = proxied
    caplog.set_level(logging.INFO)
    with closing(KafkaBroker(proxy.address, {})) as broker, World(broker, SystemClock(), unique()) as world:
        partition, writer = world.partition(), world.writer("a")

        def write(value):
            writer.begin()
            world.send(writer, partition, value)
            writer.flush()

        for value in (b"a", b"b"):
            write(value)
            writer.commit()
            writer.begin()
            writer.commit()
        write(b"c")
        assert "starts afresh" not in caplog.text
        proxy.strikes_aborts, proxy.fault = ending == "abort", "hold"
        getattr(writer, ending)()
        write(b"d")
        assert proxy.release() != 0
        writer.abort() if ending == "commit" else writer.commit()
        write(b"e")
        writer.commit()
        assert world.visible(partition) == [b"a", b"b", b"c" if ending == "commit" else b"d", b"e"]
        assert caplog.text.count("starts afresh") == 1


def test_offsets_sent_after_an_outage_never_hang(proxied, unique):
    """With this setting librdkafka forgets the group's coordinator in an outage, and then waits for it for ever."""
    _, proxy = proxied
    with (
        closing(KafkaBroker(proxy.address, {"metadata.recovery.strategy": "rebootstrap"})) as broker,
        World(broker, SystemClock(), unique()) as world,
    ):
        offsets, (member, _) = {world.partition(): GroupOffset(1)}, world.joined(world.topic())

        def commit(writer):
            with suppress(AbortError, UnavailableError, WriterLostError):
                writer.begin()
                writer.send_offsets(offsets, member)
                writer.commit()
                return writer

        survivor = world.until(lambda: commit(world.writer("a", timeout=2)), member)
        proxy.hang_up(1)
        assert commit(survivor) or world.until(lambda: commit(world.writer("a")), member)
