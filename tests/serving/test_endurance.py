"""Short versions of the runs in benchmarks/operations_*.py, which assert as they go."""

from benchmarks import operations_kill, operations_requests, operations_soak


def test_kills_under_eight_writers_lose_and_double_nothing(tmp_path):
    assert operations_kill.run(4, tmp_path)["episodes"] > 80


def test_64_writers_and_8_readers_meet_no_error():
    figures = operations_soak.run(4)
    assert figures["batches"] >= 64
    assert figures["reads"] >= 8


def test_bad_requests_are_refused_and_change_nothing():
    assert operations_requests.run(1000)["INVALID_ARGUMENT"] > 500
