"""The benchmark's jobs on Faust. The BENCH_* variables say which job, and where."""

import os

import faust

MINUTE = 60_000


def setting(name):
    return os.environ[f"BENCH_{name}"]


def topic(app, name):
    return app.topic(setting(name), key_type=str, key_serializer="raw", value_serializer="json")


def keep_priced(app):
    output = topic(app, "OUTPUT")

    @app.agent(topic(app, "INPUT"))
    async def priced(clicks):
        async for user, c in clicks.items():
            if c["cents"] >= 1000:
                await output.send(key=user, value={"id": c["id"], "product": c["product"], "cents": c["cents"]})


def count(app):
    # Faust's own windows expire by the wall clock, which a backlog cannot use. This table is cheaper: it is kept
    # in memory and never expires.
    counts = app.Table("counts", default=int)
    output = topic(app, "OUTPUT")

    @app.agent(topic(app, "INPUT"))
    async def per_minute(clicks):
        async for product, click in clicks.items():
            start = click["at"] // MINUTE * MINUTE
            window = f"{product}@{start}"
            counts[window] = total = counts[window] + 1
            await output.send(key=product, value={"start": start, "end": start + MINUTE, "value": total})


def main():
    app = faust.App(
        setting("APP"),
        broker=f"kafka://{setting('BROKERS')}",
        datadir=setting("STATE_DIR"),
        processing_guarantee="exactly_once",
        broker_commit_interval=int(setting("COMMIT_MS")) / 1000,
        broker_commit_every=10**9,
        producer_linger=0.1,
        producer_max_batch_size=256 << 10,
        topic_partitions=int(setting("PARTITIONS")),
        topic_disable_leader=True,
        web_enabled=False,
        web_bind="127.0.0.1",
        web_host="127.0.0.1",
    )
    {"filter": keep_priced, "count": count}[setting("JOB")](app)
    app.main()


if __name__ == "__main__":
    main()
