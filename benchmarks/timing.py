"""The clocks that all benchmarks share. Calls are expected on the default stream."""

import statistics
import time
from collections.abc import Callable, Iterable, Mapping

import torch

Call = Callable[[], object]

_CYCLES_PER_SECOND = 2e9


def host_seconds(call: Call, calls: int = 100, rounds: int = 15, until_done: bool = False) -> float:
    """The median time to queue one call. Draining the GPU is on the clock only if `until_done`."""
    call()
    times = []
    for _ in range(rounds):
        torch.cuda.synchronize()
        started = time.perf_counter()
        for _ in range(calls):
            call()
        if until_done:
            torch.cuda.synchronize()
        times.append((time.perf_counter() - started) / calls)
    return statistics.median(times)


def gpu_seconds(call: Call, calls: int = 20, rounds: int = 5) -> float:
    """The median GPU time of one call. A spinning kernel lets the host queue a round in advance."""
    queueing = host_seconds(call, calls=3, rounds=3) * calls
    start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
    times = []
    for _ in range(rounds):
        torch.cuda._sleep(int(1.5 * queueing * _CYCLES_PER_SECOND))
        start.record()
        for _ in range(calls):
            call()
        end.record()
        end.synchronize()
        times.append(start.elapsed_time(end) / 1e3 / calls)
    return statistics.median(times)


def side_by_side(
    clock: Callable[[Call], float], calls: Mapping[str, Call], turns: int = 3
) -> dict[str, float]:
    """Each call's median in microseconds. They take turns, so that drift hits all alike."""
    times = [{name: clock(call) for name, call in calls.items()} for _ in range(turns)]
    return {name: round(statistics.median(t[name] for t in times) * 1e6, 2) for name in calls}


def geometric_mean(values: Iterable[float]) -> float:
    return round(statistics.geometric_mean(values), 3)
