import subprocess
import sys
from pathlib import Path

# The controller closes the input and then signals. Here the signal lands at the worst moment: before the first kill.
SCRIPT = """
import os, signal, socket, subprocess, sys
from attnbench._worker import fork_server

class Interrupted(fork_server._Child):
    signals = [signal.SIGTERM]

    def kill(self):
        while self.signals:
            signal.raise_signal(self.signals.pop())
        super().kill()

worker = subprocess.Popen(["sleep", "20"], start_new_session=True, stdout=subprocess.DEVNULL)
print(worker.pid, flush=True)
served = fork_server._ForkServer(0, open(os.devnull, "wb"))
served._children[0] = Interrupted(worker.pid, socket.socket(), None)
served.serve()
"""


def test_a_signal_during_the_clean_up_leaves_no_worker():
    done = subprocess.run([sys.executable, "-c", SCRIPT], input=b"", stdout=subprocess.PIPE, check=False)
    assert not Path(f"/proc/{int(done.stdout)}").exists()
    assert done.returncode == 0
