"""Kafka for tests that kill a broker while transactions are open. It steers round two faults of Kafka's own.

From 4.3.0 to 4.4.0, a transaction stays open for ever in a partition that has no leader as it ends (KAFKA-20734).

A broker that is back before its controller has missed it believes that it still leads, and starts to load the groups
twice. When the first load ends it serves from the second, half done, and may hold offsets as pending for ever.
"""

from functools import partial

from thalweg.testing import LocalKafka

MortalKafka = partial(LocalKafka, release="4.2.2", separate_controller=True)
