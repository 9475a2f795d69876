"""A verdict on each card payment, from rules and a model over what its card did in the last ten minutes."""

from dataclasses import dataclass
from datetime import datetime

import numpy as np

from thalweg.dsl import Topic, Topology, agg, hours, minutes, seconds


@dataclass(frozen=True)
class Payment:
    id: str
    cents: int
    country: str
    at: datetime


@dataclass(frozen=True)
class Recent:
    payments: int
    cents: int
    countries: int


@dataclass(frozen=True)
class Verdict:
    payment: str
    risk: float
    broken_rule: str | None


PAYMENTS = Topic("card-payments", key=str, value=Payment)  # all are keyed by card
APPROVED, REVIEW, DECLINED = (Topic(name, key=str, value=Verdict) for name in ("approved", "to-review", "declined"))

WEIGHTS, BIAS = np.array([0.5, 0.00002]), -4.0  # a logistic model, with weights that are made up


def broken_rule(recent: Recent) -> str | None:
    if recent.countries > 1:
        return "two countries"
    return "too many" if recent.payments > 5 else None


def judge(rows: list[tuple[Payment, Recent]]) -> list[Verdict]:
    features = np.array([(recent.payments, recent.cents) for _, recent in rows])
    risks = (1 / (1 + np.exp(-(features @ WEIGHTS + BIAS)))).round(2)
    return [Verdict(p.id, risk, broken_rule(recent)) for (p, recent), risk in zip(rows, risks, strict=True)]


app = Topology("card-fraud")
payments = app.stream(PAYMENTS, event_time=lambda p: p.at, out_of_order=seconds(5))
once = payments.distinct(lambda p: p.id, within=hours(1), name="seen")
with_recent = once.look_back(
    minutes(10),
    agg.fields(
        Recent, payments=agg.count(), cents=agg.sum(lambda p: p.cents), countries=agg.distinct(lambda p: p.country)
    ),
    lambda payment, recent: (payment, recent),
    name="recent",
)
with_recent.map_batch(judge).route(
    lambda v: DECLINED if v.broken_rule else REVIEW if v.risk > 0.5 else APPROVED, to=[APPROVED, REVIEW, DECLINED]
)
with_recent.late.map(lambda p: Verdict(p.id, 1.0, "came late")).to(REVIEW)
