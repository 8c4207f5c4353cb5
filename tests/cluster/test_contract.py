"""The contract suite, unchanged, through a front end on Ray."""

from tests.test_contract import *  # noqa: F403
from tests.test_served_group import *  # noqa: F403
