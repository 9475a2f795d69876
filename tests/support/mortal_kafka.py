"""Kafka for tests that kill a broker while transactions are open."""

from functools import partial

from thalweg.testing import LocalKafka

# From 4.3.0 to 4.4.0, Kafka leaves a transaction open for ever in a partition that has no leader as the transaction
# ends (KAFKA-20734). A restart can meet that, and no client can get past it.
MortalKafka = partial(LocalKafka, release="4.2.2")
