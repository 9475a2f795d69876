"""Notices that the app's topics have gained partitions, and has the worker take those up."""

import logging
from dataclasses import replace
from typing import Final

from thalweg.broker.errors import UnavailableError
from thalweg.broker.interface import Broker
from thalweg.core.errors import RefusedError, ThalwegError
from thalweg.runtime.deployment.growth import refuse_uneven_global_tables, review_growth
from thalweg.runtime.deployment.topics import input_topics
from thalweg.runtime.slot.services import Services

log = logging.getLogger("thalweg")

_TIMEOUT: Final = 2.0
_AFTER_NO_ANSWER: Final = 10.0


class TopicGrewError(Exception):
    """The work since the last commit was done without some partitions, so it must be done again with them."""


class GrowthWatch:
    """Keeps a worker from committing anything that it read after an input had grown.

    Time would have moved on without the new partitions, and made their first records late. So an app that has state,
    or passes its time on, asks for its topics' sizes before every commit. Any other hears of growth from `TopicGuard`.
    """

    def __init__(self, broker: Broker, services: Services) -> None:
        self._broker = broker
        self._services = services
        self._guard = services.topic_guard
        self._ask_at = 0.0

    def check(self) -> None:
        """Raises `TopicGrewError` if growth has been noticed and not yet taken up."""
        if self._guard.grown:
            raise TopicGrewError

    def check_before_commit(self) -> None:
        services, plan = self._services, self._services.layout.plan
        if (plan.stores or plan.published or services.tuning.prompt) and services.clock.elapsed() >= self._ask_at:
            try:
                if not self._broker.unreachable_for():
                    self._guard.note_sizes(self._broker.topics([*input_topics(plan), *plan.outputs], _TIMEOUT))
            except UnavailableError:
                # The commit may well succeed, and one broker that is away must not slow every commit down.
                self._ask_at = services.clock.elapsed() + _AFTER_NO_ANSWER
        self.check()

    def take_up(self) -> None:
        """Brings the layout up to date, or raises if the app cannot stay exact. No slot may be running."""
        services, layout, grown = self._services, self._services.layout, self._guard.grown
        accepted, topics = services.settings.accepted_changes, {**layout.topics, **grown}
        try:
            refuse_uneven_global_tables(layout.plan, layout.topics, topics, accepted)
            trusted = {*accepted, *(topics.keys() - grown.keys())}
            layout.partitioners.update(review_growth(self._broker, replace(layout, topics=topics), trusted))
        except RefusedError as error:
            raise ThalwegError(str(error)) from None
        for name, topic in grown.items():
            before, after = layout.topics[name].partitions, topic.partitions
            log.info("the topic %r went from %d to %d partitions; carrying on", name, before, after)
            if after % before and name in input_topics(layout.plan):
                log.warning("that is not a multiple, so a key's first new records may overtake its last old ones")
            if name in layout.tombstone_lives:
                log.warning(
                    "compaction never removes a moved key's older row from %r, so once Kafka has removed a tombstone, "
                    "the app stops rather than load the table again. Plan to write the current rows to a new topic",
                    name,
                )
        layout.topics.update(grown)
        if any(table.source.topic in grown for table in layout.plan.global_sources):
            services.global_tables.note_growth()
        grown.clear()
