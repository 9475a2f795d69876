"""The program of a supervised worker. Its argument is the descriptor of a socket, on which it receives its job."""

import ctypes
import os
import signal
import sys
from multiprocessing.connection import Connection
from typing import Final

from thalweg.cli.options import load_app
from thalweg.cli.run.job import Job
from thalweg.cli.run.working import work
from thalweg.core.errors import ThalwegError
from thalweg.dsl.topology import plan_of
from thalweg.server.handles.local import LocalHandle
from thalweg.server.handles.remote import answer_supervisor

_PR_SET_PDEATHSIG: Final = 1


def main(descriptor: int) -> int:
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    if sys.platform == "linux":
        # Watching the socket needs the interpreter's lock, which a user's code may never give up.
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    os.set_inheritable(descriptor, False)
    pipe = Connection(descriptor)
    try:
        job = Job.decode(pipe.recv_bytes())
    except EOFError:
        return 1
    handle = LocalHandle() if job.settings.advertise or job.is_embedded else None
    # A supervisor that goes first was killed, so its workers crash too. Nothing is lost by that.
    tell_failure = answer_supervisor(pipe, handle, on_orphaned=lambda: os._exit(1))
    try:
        try:
            plan = plan_of(load_app(job.app_reference))
        finally:
            job.logs.start()
        with job.connection.broker(plan.app) as broker:
            work(plan, job, broker, handle, show_progress=False)
            # Ctrl-C comes twice: from the terminal, and passed on by the supervisor.
            signal.signal(signal.SIGTERM, signal.SIG_IGN)
    except ThalwegError as error:
        tell_failure(str(error))
        return job.logs.report(error)
    except KeyboardInterrupt:
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
    return 0


if __name__ == "__main__":
    sys.exit(main(int(sys.argv[1])))
