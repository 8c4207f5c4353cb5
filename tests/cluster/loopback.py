"""Runs a command in a network namespace with nothing but loopback, since Ray binds every address.

python -m tests.cluster.loopback COMMAND...
"""

import fcntl
import os
import secrets
import socket
import struct
import sys

QUIET_RAY = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # makes Ray take 127.0.0.1 for its address
    "RAY_AUTH_MODE": "token",
    "RAY_AUTH_TOKEN": secrets.token_hex(32),  # or Ray would write one into the home folder
}
_SET_FLAGS, _UP = 0x8914, 1


def is_isolated():
    return [name for _, name in socket.if_nameindex()] == ["lo"] and "TEST_ISOLATED" in os.environ


if __name__ == "__main__":
    if sys.argv[1] != "--inside":
        inside = [sys.executable, __file__, "--inside", *sys.argv[1:]]
        os.execvp("unshare", ["unshare", "--map-root-user", "--net", *inside])
    with socket.socket() as control:
        fcntl.ioctl(control, _SET_FLAGS, struct.pack("16sH22x", b"lo", _UP))
    os.execvpe(sys.argv[2], sys.argv[2:], os.environ | QUIET_RAY | {"TEST_ISOLATED": "1"})
