"""Real server processes, on loopback."""

import subprocess
import sys
from contextlib import contextmanager
from dataclasses import dataclass

SYMTRAIL = [sys.executable, "-m", "symtrail"]


@dataclass
class RunningServer:
    process: subprocess.Popen
    address: str

    def kill(self):
        self.process.kill()
        self.process.wait()


@contextmanager
def running_server(*arguments, listen="127.0.0.1:0", env=None):
    command = [*SYMTRAIL, "serve", "--listen", listen, *map(str, arguments)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=env) as process:
        try:
            announcement = process.stdout.readline()
            assert "listening on" in announcement, f"the server exited with {process.wait()}"
            yield RunningServer(process, announcement.split()[-1])
        finally:
            process.kill()
