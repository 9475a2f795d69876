"""Finds out what a cluster lacks or refuses, without changing anything that an app owns."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from functools import cached_property, partial
from typing import NamedTuple

from thalweg.broker.errors import BrokerError, RejectedError
from thalweg.broker.interface import Broker, NewTopic, TopicInfo
from thalweg.core.errors import RefusedError, ThalwegError
from thalweg.operators.plan import Plan
from thalweg.runtime.deployment.manifest import read_manifest, recorded_sizing
from thalweg.runtime.deployment.sizing import Sizing, size_plan
from thalweg.runtime.deployment.topic_settings import as_allowed, configured, costs, unsafe_setting
from thalweg.runtime.deployment.topics import input_topics, internal_topics, new_dead_letter_topics, watermarks_topic
from thalweg.runtime.settings import MIB, Settings


class Shortfall(NamedTuple):
    """Something that the cluster lacks or refuses, with what follows from it."""

    text: str
    stops_app: bool = False


class ClusterCheck:
    """Asks a cluster for all that an app will need of it, as the principal that the broker is logged in as."""

    def __init__(self, broker: Broker, plan: Plan, settings: Settings) -> None:
        self._broker = broker
        self._plan = plan
        self._settings = settings
        self._found: dict[str, TopicInfo] = {}
        self._absent: list[NewTopic] = []

    def shortfalls(self) -> list[Shortfall]:
        plan = self._plan
        found = _attempt(self._transactions, "exactly-once needs that. The other values of --guarantee do not")
        found += _attempt(self._group, "no worker can join the app's group")
        for name in dict.fromkeys([*input_topics(plan), *plan.outputs]):
            found += _attempt(partial(self._users_topic, name), "the app cannot use that topic")
        for app in plan.followed:
            found += _attempt(partial(self._followed, app), f"the app cannot follow the watermarks of {app!r}")
        if plan.sources:
            counts = dict.fromkeys(input_topics(plan), TopicInfo("", 1))
            known = counts.keys() <= self._found.keys()
            ours = internal_topics(plan, self._sizing(self._found if known else counts), self._settings.replication)
            for topic in (*ours, *new_dead_letter_topics(plan, self._settings.replication)):
                found += _attempt(partial(self._own_topic, topic), "the app cannot start")
        found += _attempt(self._creation, "the app cannot start until its topics exist")
        if not all(topic.has_id for topic in self._found.values()):
            found.append(
                Shortfall(
                    "this cluster gives topics no ids, so a topic that is deleted and created again may go unnoticed. "
                    "Run `thalweg reset` whenever you do that"
                )
            )
        return list(dict.fromkeys(found))

    def _sizing(self, topics: dict[str, TopicInfo]) -> Sizing:
        manifest = None
        with suppress(ThalwegError):  # Whatever keeps the manifest from being read is reported with its topic.
            manifest = read_manifest(self._broker, self._plan.app)
        return size_plan(self._plan, topics, recorded_sizing(manifest, self._plan.app))

    @cached_property
    def _brokers(self) -> int:
        return self._broker.broker_count()

    def _transactions(self) -> Iterator[Shortfall]:
        if self._settings.guarantee == "exactly-once":
            # No worker's identity has an "@", so this fences none of them.
            self._broker.writer(MIB, f"{self._plan.app}.@check", self._settings.transaction_timeout).close()
        yield from ()

    def _group(self) -> Iterator[Shortfall]:
        rights, subject = self._broker.group_rights(self._plan.app), f"group {self._plan.app!r}"
        yield from _lacking(rights, subject, "Read", "no worker can join it", stops_app=True)
        yield from _lacking(rights, subject, "Delete", "`thalweg reset` will fail")

    def _users_topic(self, name: str) -> Iterator[Shortfall]:
        self._found |= self._broker.topics([name])
        if name not in self._found:
            return
        plan, rights, subject = self._plan, self._broker.topic_facts(name).rights, f"topic {name!r}"
        if name in input_topics(plan):
            yield from _lacking(rights, subject, "Read", "the app cannot read it", stops_app=True)
        if name in plan.outputs:
            yield from _as_output(rights, subject)

    def _followed(self, app: str) -> Iterator[Shortfall]:
        if not self._broker.topics([name := watermarks_topic(app)]):
            yield Shortfall(
                f"the topic {name!r} does not exist, so time will stand still in what follows {app!r}. That app must "
                "be running, and must call publish_watermarks"
            )
            return
        rights = self._broker.topic_facts(name).rights
        yield from _lacking(rights, f"topic {name!r}", "Read", f"the app cannot follow {app!r}", stops_app=True)

    def _own_topic(self, topic: NewTopic) -> Iterator[Shortfall]:
        self._found |= self._broker.topics([topic.name])
        if topic.name not in self._found:
            self._absent.append(configured(topic, self._settings.topic_config))
            return
        (copies, rights), subject = self._broker.topic_facts(topic.name), f"topic {topic.name!r}"
        if not topic.config:
            yield from _lacking(rights, subject, "Read", "no worker can join the group", stops_app=True)
        elif "cleanup.policy" not in topic.config:
            yield from _as_output(rights, subject)
        else:
            for right in ("Read", "Write"):
                yield from _lacking(rights, subject, right, "the app cannot keep its state", stops_app=True)
            purged = topic.config["cleanup.policy"] == "delete"
            cost = "it will grow without bound, and " if purged else ""
            yield from _lacking(rights, subject, "Delete", f"{cost}`thalweg reset` will fail")
            config = self._broker.topic_config(topic.name)
            if unsafe := unsafe_setting(topic, config):
                yield Shortfall(unsafe, stops_app=True)
            yield from _replication(copies, config, self._brokers)

    def _creation(self) -> Iterator[Shortfall]:
        if not self._absent:
            return
        given = self._settings.topic_config
        yield from map(Shortfall, costs(self._absent, as_allowed(self._broker, self._absent, given)))
        defaults: dict[str, str] = {}
        with suppress(RejectedError):  # An app needs no right to read the brokers' settings.
            defaults = self._broker.broker_config()
        if copies := self._settings.replication or int(defaults.get("default.replication.factor", 0)):
            yield from _replication(copies, {**defaults, **given}, self._brokers)


def _attempt(check: Callable[[], Iterator[Shortfall]], consequence: str) -> list[Shortfall]:
    """Runs one check. What the cluster refuses it becomes a shortfall, so that the other checks still run."""
    found: list[Shortfall] = []
    try:
        found.extend(check())
    except RefusedError as error:
        found.append(Shortfall(str(error), stops_app=True))
    except BrokerError as error:
        found.append(Shortfall(f"{error}; {consequence}", stops_app=True))
    return found


def _lacking(
    rights: frozenset[str] | None, subject: str, right: str, consequence: str, *, stops_app: bool = False
) -> Iterator[Shortfall]:
    if rights is not None and right not in rights:
        yield Shortfall(f"this principal has no {right} ACL for {subject}, so {consequence}", stops_app)


def _as_output(rights: frozenset[str] | None, subject: str) -> Iterator[Shortfall]:
    yield from _lacking(rights, subject, "Write", "the app cannot write to it", stops_app=True)
    yield from _lacking(rights, subject, "DescribeConfigs", "what it would refuse is found only by sending it")


def _replication(copies: int, config: Mapping[str, str], brokers: int) -> Iterator[Shortfall]:
    in_sync = int(text) if (text := config.get("min.insync.replicas", "")).isdecimal() else None
    if copies == 1:
        remedy = f"Create them with --replication-factor {min(brokers, 3)}"
        yield Shortfall(
            "internal topics have one copy, so the app stops while a broker is down, and loses state with a broker's "
            f"disk. {remedy if brokers > 1 else 'More copies need more brokers, and this cluster has one'}"
        )
    elif in_sync == 1:
        yield Shortfall(
            "internal topics have min.insync.replicas=1, so a commit may rest on one broker and be lost with it. "
            "Create them with --topic-config min.insync.replicas=2"
        )
    if in_sync is not None and in_sync > copies:
        remedy = f"Raise --replication-factor to {in_sync}" if in_sync <= brokers else "Add brokers and replicas"
        yield Shortfall(
            f"internal topics have min.insync.replicas={in_sync} and a replication factor of {copies}, so brokers may "
            f"refuse every write. {remedy}; or create them with --topic-config min.insync.replicas={copies}",
            stops_app=True,
        )
    if config.get("unclean.leader.election.enable") == "true":
        yield Shortfall(
            "internal topics allow unclean leader elections, which can lose commits. Create them with "
            "--topic-config unclean.leader.election.enable=false"
        )
