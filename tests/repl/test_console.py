from dtl.repl.console import BURST, RATE, Throttle


def test_a_burst_passes_and_then_a_steady_rate():
    now = 0.0
    throttle = Throttle(lambda: now)
    assert sum(throttle.admits("line\n") for _ in range(5000)) == BURST
    assert throttle.report() == 0
    now = 2.0
    assert sum(throttle.admits("line\n") for _ in range(5000)) == 2 * RATE
    assert throttle.report() == 10_000 - BURST - 2 * RATE
    assert throttle.report(final=True) == 0


def test_a_long_report_passes_whole_and_silences_little_after_it():
    now = 0.0
    throttle = Throttle(lambda: now)
    assert throttle.admits("row\n" * 100_000)
    assert not throttle.admits("line\n")
    now = 1.5
    assert throttle.admits("line\n")
