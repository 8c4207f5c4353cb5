"""What the client and the server must agree on about addresses and secrets."""

import ipaddress
import os
import re
from pathlib import Path

from symtrail.errors import InvalidInputError

TOKEN_VARIABLE, TOKEN_FILE_VARIABLE = "SYMTRAIL_TOKEN", "SYMTRAIL_TOKEN_FILE"
MAX_TOKEN_LENGTH = 4096


def host_and_port(address: str) -> tuple[str, int]:
    match = re.fullmatch(r"(?:\[([^\s\]]+)\]|([^\s:/\[\]]+)):([0-9]{1,5})", address)
    if not match or int(match[3]) > 65535:
        raise InvalidInputError(f"expected HOST:PORT, such as 127.0.0.1:50051, not {address!r}")
    return match[1] or match[2], int(match[3])


def is_loopback(address: str) -> bool:
    """Names are not looked up, because their answer may change before the connection is made."""
    try:
        host = host_and_port(address)[0]
        return host.lower() == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


def read_file(path: str | os.PathLike, what: str) -> bytes:
    try:
        return Path(path).expanduser().read_bytes()
    except OSError as error:
        raise InvalidInputError(f"can't read the {what} {path}: {error.strerror}") from None


def find_token(token: object = None, path: str | os.PathLike | None = None) -> str | None:
    """The first that is given: `token`, the file at `path`, or either from the environment."""
    if token is None and not path:
        token, path = os.environ.get(TOKEN_VARIABLE) or None, os.environ.get(TOKEN_FILE_VARIABLE)
    if token is None:
        if not path:
            return None
        token = read_file(path, "token file").decode(errors="replace")
    if not (
        isinstance(token, str) and re.fullmatch(rf"[!-~]{{1,{MAX_TOKEN_LENGTH}}}", token.strip())
    ):
        raise InvalidInputError(
            f"the token must be 1 to {MAX_TOKEN_LENGTH:,} ASCII characters, with no spaces"
        )
    return token.strip()
