"""Every speed target, as ratios measured in one run: python -m benchmarks, or make bench."""

from itertools import chain

from benchmarks import calls, engine, overheads, shapes
from benchmarks.figures import show

if __name__ == "__main__":
    show(chain(engine.figures(), calls.figures(), overheads.figures()))
    shapes.report()
