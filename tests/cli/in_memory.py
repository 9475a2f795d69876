"""The commands, run in this process against an app on the in-memory broker."""

from contextlib import nullcontext

from click.testing import CliRunner

from tests.runtime.rig import Rig, summing
from thalweg.cli import options, reset
from thalweg.cli.connection import Connection
from thalweg.cli.main import thalweg
from thalweg.dsl.topology import plan_of
from thalweg.runtime.deployment.manifest import read_manifest
from thalweg.runtime.deployment.startup import prepare_patiently


class Deployed(Rig):
    def __init__(self, monkeypatch, app=None, *args, **settings):
        super().__init__(app or summing(), *args, **settings)
        monkeypatch.setattr(Connection, "broker", lambda *_: nullcontext(self.broker))
        monkeypatch.setattr(options, "load_app", lambda _: self.app)
        monkeypatch.setattr(reset, "SystemClock", lambda: self.clock)

    def thalweg(self, command, *words, expect=0, env=None):
        result = CliRunner().invoke(thalweg, [command, "any:app", *map(str, words)], env=env, catch_exceptions=False)
        assert expect in (None, result.exit_code), result.output
        return result.output

    def start_as_run_does(self):
        prepare_patiently(self.broker, plan_of(self.app), self.settings, self.clock)
        return self.start()

    def catch_up(self):
        worker = self.start_as_run_does()
        self.run()
        self.stop(worker)

    def work(self):
        self.send("k", 1)
        self.catch_up()

    @property
    def has_state(self):
        manifest = read_manifest(self.broker, plan_of(self.app).app)
        return bool(manifest and manifest.inputs)
