"""Inputs that are reversed or broadcast. cuDNN takes neither, so every call copies them first."""

from __future__ import annotations

from collections.abc import Mapping

from cudnn_ffi._cuda.memory import Region
from cudnn_ffi._planning.executable import Executable, Launches
from cudnn_ffi._planning.moving import move
from cudnn_ffi._planning.program import Program
from cudnn_ffi._tensors.spec import Stored
from cudnn_ffi._tensors.view import SCRATCH, STREAM, Addresses, View


class Straightened:
    """An executable that reads such inputs from copies, which lie past its own workspace."""

    def __init__(self, executable: Executable, inputs: Mapping[str, Stored]) -> None:
        program = Program(executable.request.options, executable.target, {}, {}, False)
        program.scratch([executable.workspace_size], "uint8")
        self._executable, self._copies = executable, {}
        for name, stored in inputs.items():
            copy = program.scratch_like(executable.inputs[name])
            self._copies[name] = move(program, View(stored.spec, name), copy, stored.flipped)
        self._calls = [next(step.calls([])) for step in program.steps]
        self.workspace_size = program.scratch_size

    def bind(self, addresses: Addresses, workspace: Region, stream: int) -> Launches:
        """The address of such an input is that of its lowest element."""
        addresses |= {SCRATCH: workspace.pointer, STREAM: stream}
        copies = {name: copy.address(addresses) for name, copy in self._copies.items()}
        launches = self._executable.bind(addresses | copies, workspace, stream)
        launches.calls[:0] = [call.bind(addresses) for call in self._calls]
        return launches
