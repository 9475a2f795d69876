"""The steps of a foreign-key join. Internal."""

from collections.abc import Callable
from typing import Any

from thalweg.core.serdes import BYTES, not_null
from thalweg.dsl.graph import check_name, label, mistake, need_functions
from thalweg.dsl.inference import result_codec
from thalweg.dsl.table import GlobalTable, StoredTable, Table
from thalweg.operators.aggregators.changes import LatestAggregator
from thalweg.operators.plan import Shuffle, StoreSpec
from thalweg.operators.tables.foreign_keys import PLACED, ForeignKeyJoinSpec, JoinedFormat, SubscribeSpec
from thalweg.operators.tables.subscriptions import ANSWER, SUBSCRIPTION, SubscribersSpec


def join_on(
    table: Table[Any, Any],
    other: Table[Any, Any],
    key: Callable[[Any], Any],
    fn: Callable[[Any, Any], Any],
    name: str,
    *,
    keeps_unmatched: bool,
) -> Table[Any, Any]:
    """Sends subscriptions to the partitions of `other`, and joins the answers that come back through a second topic."""
    what = label("foreign-key-join", name)
    check_name(what, name)
    if not isinstance(other, Table):
        remedy = "use to_stream().lookup(...)" if isinstance(other, GlobalTable) else "give a Table, as to_table makes"
        raise mistake(what, f"it was given a {type(other).__name__}; {remedy}")
    need_functions(what, key=key, fn=fn)
    table._stored[0].changes.need_same_topology(what, other._stored[0].changes)
    left, right = table._change_flow(every_deletion=True), other._change_flow(every_deletion=True)
    left_key, right_key = left.need_key(what), right.need_key(what)
    left_value, right_value = not_null(left.need_value(what)), not_null(right.need_value(what))
    joined = JoinedFormat(name, LatestAggregator(BYTES), left=left_value, right=right_value, fn=fn)

    subscribe = left.add("foreign-key", SubscribeSpec(joined, key, right_key), keyed=True)
    subscriptions = left.after(subscribe).add(
        "foreign-key-subscriptions",
        Shuffle(right_key, SUBSCRIPTION, carries_records=False),
        name=f"{name}-subscriptions",
    )
    store = StoreSpec(f"{name}-subscribers", right_key, {"right": right_value})
    subscribers = right.after(subscriptions).add_stateful(
        "foreign-key-subscribers", SubscribersSpec(store.name, right_value), store, others=[right]
    )
    answers = right.after(subscribers).add(
        "foreign-key-answers", Shuffle(left_key, ANSWER, carries_records=False), name=f"{name}-answers"
    )
    step = left.after(answers).add_stateful(
        "foreign-key-join",
        ForeignKeyJoinSpec(joined, keeps_unmatched),
        StoreSpec(name, left_key, {"left": left_value, "right": right_value}),
        others=[left.after(subscribe, PLACED)],
        settings={"how": "left" if keeps_unmatched else "inner"},
    )
    value = result_codec(fn)
    changes = left.after(step, value=value, updates=left.updates or right.updates, ordered=False, changes=True)
    return Table((StoredTable(joined, changes, changes),), value)
