"""The process that reads scans for a worker: the other end of ``isolation.py``."""

import faulthandler
import os
import pickle
import signal
import sys

from organloc.cohort.records import Failure
from organloc.threads import set_threads

GRACE_SECONDS = 5
IDLE_SECONDS = 600  # a run that is killed cannot dismiss the children that it has on a cluster


def main() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the parent's to handle
    replies = os.fdopen(os.dup(sys.stdout.fileno()), "wb")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())  # what a library prints must not pass for a reply
    set_threads(1)
    prepared, steps = None, []
    while sys.stdin.buffer.peek(1):  # type: ignore[union-attr]
        timeout, step, job = pickle.load(sys.stdin.buffer)
        # The parent kills a child that hangs. This ends one whose parent was killed first.
        faulthandler.dump_traceback_later(timeout + GRACE_SECONDS, exit=True)
        try:
            if step == 0 or job != prepared:
                prepared, steps = job, pickle.loads(job).steps()
            reply = steps[step]()
        except Exception as error:  # jobs answer for their scans, so this is the fault of the setup
            reply = Failure(f"A worker cannot run organloc: {error}", is_fatal=True)
        faulthandler.dump_traceback_later(IDLE_SECONDS, exit=True)
        pickle.dump(reply, replies)
        replies.flush()


if __name__ == "__main__":
    main()
