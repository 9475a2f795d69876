"""Apps that run inside the test's own process, on a real broker."""

import importlib
import sys

from tests.server.rig import Rig as ServedRig
from thalweg import service
from thalweg.broker.interface import NewTopic
from thalweg.dsl import Topic, Topology

PATIENCE = 180


class Rig(ServedRig):
    def totals(self, fn=int, partitions=1):
        """An app that sums `fn` of each value by key, and its exposed table."""
        app = Topology(self.name)
        self.thalweg.broker.create_topics([NewTopic(self.input, partitions)])
        totals = app.stream(Topic(self.input, key=str, value=int)).map(fn).sum(int, name="totals")
        app.expose(totals)
        return app, totals

    def module(self, body, monkeypatch, **topics):
        """The same module for `thalweg run` and for this process."""
        self.write_app(body, **topics)
        monkeypatch.syspath_prepend(self.thalweg.folder)
        module = importlib.import_module("served")
        del sys.modules["served"]
        monkeypatch.setitem(sys.modules, "served", module)
        return module

    def options(self, folder="embedded", **more):
        return {"brokers": self.thalweg.address, "state_dir": self.thalweg.folder / folder, **more}

    def embed(self, app, **options):
        return service.start(app, **self.options(**options))
