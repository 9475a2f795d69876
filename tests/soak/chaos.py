"""Random faults for the broker and for two of three instances, and a fourth that comes and goes.

The third is left alone, and measured.
"""

import random
import shutil
import signal
import time
from collections import Counter

MEMORY_MIB = 128
FLAGS = (
    *("--memory", f"{MEMORY_MIB}MiB", "--standbys", "1"),
    *("--commit-interval", "250ms", "--kafka", "transaction.timeout.ms=10000"),
)
WEIGHTS = {"kill": 4, "kill and lose the disk": 4, "freeze": 4, "restart": 4, "join and leave": 4, "kill the broker": 1}


class Chaos:
    def __init__(self, rig, kafka, seed):
        self.faults = Counter()
        self.instances = {host: rig.run(host, *FLAGS) for host in ("survivor", "b", "c")}
        self._rig, self._kafka, self._rng = rig, kafka, random.Random(seed)

    def strike(self):
        """One fault and its end. Half the time, the next does not wait until the app has got over it."""
        rng = self._rng
        (fault,) = rng.choices(list(WEIGHTS), list(WEIGHTS.values()))
        host = "d" if fault == "join and leave" else rng.choice("bc")
        # An instance that finds no broker as it starts gives up, and one that is still importing has no clean stop.
        for each in self.instances.values():
            self._rig.wait_for_log(each, "running ")
        self.faults[fault] += 1
        print(f"{time.strftime('%H:%M:%S')} {fault}{'' if 'broker' in fault else f': {host}'}", flush=True)
        if fault == "kill the broker":
            self._kafka.kill()
            time.sleep(rng.uniform(0, 10))
            self._kafka.restart()
        elif fault == "join and leave":
            self._visit(host)
        elif fault == "freeze":
            instance = self.instances[host]
            instance.popen.send_signal(signal.SIGSTOP)
            time.sleep(rng.uniform(4, 16))  # Always past the session, and half the time past the transaction.
            instance.popen.send_signal(signal.SIGCONT)
        else:
            self._replace(host, fault)
        if rng.random() < 0.5:
            self._rig.wait_to_catch_up()
        time.sleep(rng.uniform(0, 12))

    def _visit(self, host):
        """Half the time it is told to stop before it has been given its share."""
        shutil.rmtree(self._rig.folder / host, ignore_errors=True)
        instance = self._rig.run(host, *FLAGS)
        self._rig.wait_for_log(instance, "running ")
        if self._rng.random() < 0.5:
            self._rig.wait_for_members(4, standbys=1)
        time.sleep(self._rng.uniform(0, 4))
        instance.stop()

    def _replace(self, host, fault):
        instance = self.instances[host]
        if fault == "restart":
            instance.stop()
        else:
            instance.kill()
        if fault == "kill and lose the disk":
            shutil.rmtree(self._rig.folder / host)
        time.sleep(self._rng.uniform(0, 5))
        self.instances[host] = self._rig.run(host, *FLAGS)
