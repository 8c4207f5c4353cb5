"""Programs from outside Python. `.ci/run` installs them, so CI never skips."""

import os
import shutil

import pytest


def require(program):
    found = shutil.which(program)
    if not found:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{program} is not on the PATH")
    return found
