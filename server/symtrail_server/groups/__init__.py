"""Finds a task's symmetry group from its transitions, and keeps testing it."""

from symtrail_server.groups.finder import Finding, GroupFinder
from symtrail_server.groups.sample import Sample

__all__ = ["Finding", "GroupFinder", "Sample"]
