"""The body of a process that `runstart` or `confstart` made: NAME ROLE [echo] [kept]."""

import os
import signal
import sys
from typing import cast

from ..errors import FpsError, explain
from ..plugins.instance import Instance
from ..processinfo.view import Role
from .keeper import KEPT, keep, wants_keeper
from .log import stamped
from .process import AlreadyRunning, Process


def main(name: str, role: Role, options: list[str]) -> int:
    signal.pthread_sigmask(signal.SIG_SETMASK, ())  # our starter's thread may have blocked some
    try:
        instance = Instance(name)
        if role == "run" and KEPT not in options and wants_keeper(instance):
            return keep(instance, options)
        keeper = os.getppid() if KEPT in options else 0
        process = Process(instance, role, echo="echo" in options, keeper=keeper)
    except AlreadyRunning:
        return 0
    except (FpsError, OSError) as error:
        print(stamped(role, explain(error)), file=sys.stderr)
        return 1
    try:
        process.serve()
    except FpsError:
        return 1
    return 0


sys.exit(main(sys.argv[1], cast(Role, sys.argv[2]), sys.argv[3:]))
