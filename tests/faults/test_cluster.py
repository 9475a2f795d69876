"""Three brokers with replication 3, of which one at a time is dead."""

from contextlib import suppress

import pytest
from confluent_kafka import KafkaException
from confluent_kafka.admin import AdminClient

from tests.faults.rig import FLAWLESS, LedgerRig, transactions
from tests.support.mortal_kafka import MortalKafka

pytestmark = [pytest.mark.broker, pytest.mark.cluster, pytest.mark.timeout(900)]


def test_three_brokers_that_are_killed_in_turn_lose_and_repeat_nothing(tmp_path):
    """Whichever leads a partition or coordinates the group or a transaction, it dies once.

    While the last is still dead, so is an instance, and its slots go on from standbys that followed through it all.
    """
    with (
        MortalKafka(nodes=3, separate_controller=False) as kafka,
        LedgerRig(tmp_path, kafka.address) as ledger,
    ):
        instances = [ledger.run(host, "--replication-factor", 3, "--standbys", 1, *transactions(20)) for host in "ab"]
        with ledger.load(20):
            ledger.wait_for_members(2, standbys=1)
            ledger.wait_for_progress()
            for node in range(3):
                kafka.kill(node)
                ledger.wait_for_progress()
                if node < 2:
                    kafka.restart(node)
                    ledger.wait_until("every replica to be in sync", lambda: all_in_sync(kafka))
            ledger.wait_for_members(2, standbys=1)
            instances.pop().kill()
            ledger.wait_for_members(1)
            ledger.wait_for_progress()
        assert ledger.finish(*instances) == FLAWLESS


def all_in_sync(kafka):
    with suppress(KafkaException):
        client = AdminClient({"bootstrap.servers": kafka.address, "log_level": 0})
        topics = client.list_topics(timeout=5).topics.values()
        return all(len(partition.isrs) == 3 for topic in topics for partition in topic.partitions.values())
