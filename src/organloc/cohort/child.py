"""The process that reads scans for a worker: the other end of ``isolation.py``."""

import faulthandler
import json
import os
import signal
import sys

from organloc.threads import set_threads

GRACE_SECONDS = 5
IDLE_SECONDS = 600  # a run that is killed cannot dismiss the children that it has on a cluster


def main() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the parent's to handle
    replies = os.fdopen(os.dup(sys.stdout.fileno()), "w")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())  # what a library prints must not pass for a reply
    set_threads(1)
    prepared, steps = None, []
    for line in sys.stdin:
        timeout, step, request = line.split(" ", 2)
        # The parent kills a child that hangs. This ends one whose parent was killed first.
        faulthandler.dump_traceback_later(float(timeout) + GRACE_SECONDS, exit=True)
        try:
            from organloc.cohort.jobs import steps_of

            if step == "0" or request != prepared:
                prepared, steps = request, steps_of(**json.loads(request))
            reply = json.dumps(steps[int(step)]())
        except Exception as error:  # jobs answer for their scans, so this is the fault of the setup
            reply = json.dumps({"fatal": f"{type(error).__name__}: {error}"})
        faulthandler.dump_traceback_later(IDLE_SECONDS, exit=True)
        replies.write(reply + "\n")
        replies.flush()


if __name__ == "__main__":
    main()
