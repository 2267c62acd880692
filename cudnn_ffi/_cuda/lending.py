"""cuDNN handles for users of the C API. Our operations never see them, nor users ours."""

from typing import Any

from cudnn_ffi._cuda import driver
from cudnn_ffi._cuda.site import Handle, current_site
from cudnn_ffi._cuda.streams import DEFAULT_STREAM, check_stream, stream_handle
from cudnn_ffi._loader import Library


def lend_handle(library: Library, stream: Any) -> Any:
    """Each stream has its own while that is held. Then it goes to whoever asks next."""
    stream = DEFAULT_STREAM if stream is None else stream_handle(stream)
    site, ffi = current_site(), library.ffi
    check_stream(stream, site.context)
    if (handle := site.lent_handles.get((library, stream))) is None:
        idle = site.context.idle_handles.setdefault(library, [])
        try:
            pointer = idle.pop()
        except IndexError:
            with driver.relaxed():
                pointer = Handle(library, site.context).pointer
            library._lent_handles[int(ffi.cast("uintptr_t", pointer))] = site.context
        handle = site.lent_handles[library, stream] = ffi.gc(pointer, idle.append)
    library.checked.cudnnSetStream(handle, ffi.cast("cudaStream_t", stream))
    return handle
