"""Time calls and slider updates in milliseconds."""

import functools
import statistics
import time
from collections.abc import Callable, Iterable

_WARM_UP_SLIDER_VALUE = 0.7
_TIMED_SLIDER_VALUES = (0.8, 0.9, 1)


def time_call_ms(call: Callable[[], object]) -> float:
    start = time.perf_counter()
    call()
    return 1000 * (time.perf_counter() - start)


def measure_warm_median_ms(calls: Iterable[Callable[[], object]]) -> float:
    """Return the median duration of `calls`, each timed once after one warm-up call."""
    durations_ms = []
    for call in calls:
        call()
        durations_ms.append(time_call_ms(call))
    return statistics.median(durations_ms)


def measure_slider_latency_ms(callbacks: Iterable[Callable[[float], object]]) -> float:
    """Return the median duration of `callbacks` after a warm-up. No callback gets the same slider value twice."""
    durations_ms = []
    for callback in callbacks:
        callback(_WARM_UP_SLIDER_VALUE)
        durations_ms += [time_call_ms(functools.partial(callback, value)) for value in _TIMED_SLIDER_VALUES]
    return statistics.median(durations_ms)
