"""Really kills a process at each step of an action, to see what a crash there leaves behind."""

import os
import signal
import subprocess
import sys
from itertools import count
from pathlib import Path

_CHANGES = {"os.rename", "os.remove", "os.rmdir", "os.link", "os.symlink", "ctypes.dlsym"}


def kills(setup, action):
    """Run the code ``action`` again and again, with SIGKILL one change to the disk later each time.

    Yields after each run. The last run is the first that reaches its end. The code ``setup`` runs
    once beforehand, so that the imports are not repeated.
    """
    command = [sys.executable, "-W", "ignore", "-m", "tests.kills", setup, action]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, cwd=Path(__file__).parents[1], **pipes) as server:
        for step in count():
            print(step, file=server.stdin, flush=True)
            code = int(server.stdout.readline())
            assert code in (0, -signal.SIGKILL)
            yield step
            if code == 0:
                return


def _act(action, scope, step):
    changes = count()

    def hook(event, _):
        if event in _CHANGES and next(changes) == step:
            os.kill(os.getpid(), signal.SIGKILL)

    sys.addaudithook(hook)
    exec(action, scope)
    os._exit(0)


if __name__ == "__main__":
    exec(sys.argv[1], scope := {})
    for line in sys.stdin:
        if not (child := os.fork()):
            _act(sys.argv[2], scope, int(line))
        print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), flush=True)
