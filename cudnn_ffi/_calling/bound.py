"""A call with its arrays fixed, which costs little more than cuDNN's own."""

from __future__ import annotations

from functools import partial
from typing import Any, Protocol, cast

from cudnn_ffi._calling.dispatch import Launcher
from cudnn_ffi._cuda import driver
from cudnn_ffi._cuda.ordering import choose_stream, minding_captures, watch_streams
from cudnn_ffi._cuda.site import local
from cudnn_ffi._cuda.streams import stream_handle


class BoundCall(Protocol):
    """What `Plan.bind` gives. Calling it runs the plan and returns the attribute `out`."""

    out: Any

    def __call__(self) -> Any: ...


def bound_call(
    plan: Launcher, args: tuple[Any, ...], kwargs: dict[str, Any], out: Any, stream: Any
) -> BoundCall:
    requested = None if stream is None else stream_handle(stream)
    _, shortcut, arrays, pointers = plan._look_up(args, kwargs, out, requested)
    if shortcut.fresh and shortcut.kinds[-1].is_immutable:
        raise ValueError("out must be given to bind JAX arrays: a result of theirs is read-only")
    with driver.relaxed():
        shortcut.allocate(arrays, pointers)
    result = shortcut.result(arrays)
    out = result if shortcut.executable.outputs else None
    call_in_full = partial(plan, *args, **kwargs, out=out, stream=stream)

    site, shortcut, arrays, pointers = plan._look_up(args, kwargs, out, requested)
    operands = shortcut.operands(arrays)
    chosen, others = choose_stream(operands, requested)
    with minding_captures(site, operands, requested):
        launches = shortcut.bind(site, pointers, chosen)
    handle, watched = launches.handle, watch_streams(operands, chosen)
    probe, probed, identity = site.probe, site.probed, site.identity
    launch: Any = launches.calls[0].call if len(launches.calls) == 1 else launches.run

    # A closure, as an object with __call__ would add 3% to a small convolution.
    def bound() -> Any:
        if local.site is not site or site.recording or probe() or probed.value != identity:
            return call_in_full()
        if watched:
            for read, seen in watched:
                if read() != seen:
                    return call_in_full()
        if handle.stream != chosen:
            handle.set_stream(chosen)
        if status := launch():
            launches.calls[0].fail(status)
        return result

    needs_ordering = others or any(kind.must_finish for kind, _ in operands)
    call = call_in_full if needs_ordering else bound
    vars(call).update(out=result, _launches=launches)
    return cast(BoundCall, call)
