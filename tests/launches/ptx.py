"""An interpreter for as much PTX as our kernel has. All threads run together, on NumPy arrays."""

import operator
import re

import numpy as np

_TYPES = {"b": "uint", "u": "uint", "s": "int", "f": "float"}
_OPERATIONS = {
    "mov": lambda a: a,
    "cvta": lambda a: a,
    "add": operator.add,
    "and": operator.and_,
    "min": np.fmin,
    "mul.f32": operator.mul,
    "sub": operator.sub,
    "mul.lo": operator.mul,
    "shl": operator.lshift,
    "shr": operator.rshift,
    "bfe": lambda a, start, count: (a >> start) & ((1 << count) - 1),
    "mad.lo": lambda a, b, c: a * b + c,
    "mad.hi": lambda a, b, c: (a.astype("uint64") * b >> np.uint64(32)).astype("uint32") + c,
    "selp": lambda a, b, test: np.where(test, a, b),
    "setp.eq": operator.eq,
    "setp.lt": operator.lt,
    "setp.nan": lambda a, b: np.isnan(a) | np.isnan(b),
}


def _dtype(name):
    return np.dtype("uint8" if name == "pred" else _TYPES[name[0]] + name[1:])


def _bits(values):
    """As a 64-bit register holds them. Loads extend the sign."""
    is_float = values.dtype.kind == "f"
    return (values.view(f"u{values.itemsize}") if is_float else values).astype("uint64")


class _Threads:
    def __init__(self, words, blocks, threads, memory):
        self.words, self.memory = np.array(words, "int64"), memory
        block, thread = np.divmod(np.arange(blocks * threads, dtype="uint64"), np.uint64(threads))
        self.registers = {"%ctaid.x": block, "%tid.x": thread}

    def read(self, operand, dtype, mask):
        if operand.startswith("%"):
            bits = self.registers[operand][mask]
        else:
            number = int(operand[2:], 16) if operand[1:2] in ("f", "d") else int(operand)
            bits = np.full(mask.sum(), number % 2**64, "uint64")
        return bits.astype(f"u{dtype.itemsize}").view(dtype)

    def write(self, register, values, mask):
        blank = np.full(mask.size, 0xDEADBEEFDEADBEEF, "uint64")
        self.registers.setdefault(register, blank)[mask] = _bits(values)

    def execute(self, opcode, operands, mask):
        name, *suffixes = opcode.split(".")
        dtype = _dtype(suffixes[-1])
        if name == "ld" and suffixes[0] == "param":
            word = self.words[[int(operands[1][7:-1]) // 8]]
            self.write(operands[0], word.view(dtype)[:1], mask)
        elif name in ("ld", "st", "red"):
            self.access(name, operands, dtype, mask)
        elif name == "cvt":
            self.write(
                operands[0], self.read(operands[1], dtype, mask).astype(_dtype(suffixes[-2])), mask
            )
        else:
            operation = _OPERATIONS.get(name) or _OPERATIONS[f"{name}.{suffixes[0]}"]
            self.write(
                operands[0], operation(*(self.read(o, dtype, mask) for o in operands[1:])), mask
            )

    def access(self, name, operands, dtype, mask):
        (place,) = (each[1:-1] for each in operands if each.startswith("["))
        registers = [each for each in operands if each.startswith("%")]
        addresses = self.registers[place][mask].astype("int64")
        assert not (addresses % (dtype.itemsize * len(registers))).any(), "a misaligned address"
        for index, register in enumerate(registers if addresses.size else ()):
            cells, at = self.memory.cells(addresses + index * dtype.itemsize, dtype)
            if name == "ld":
                self.write(register, cells[at], mask)
            elif name == "st":
                assert np.unique(at).size == at.size, "two threads write one element"
                cells[at] = self.read(register, dtype, mask)
            else:
                np.add.at(cells, at, self.read(register, dtype, mask))


@np.errstate(all="ignore")
def run(text, words, blocks, threads, memory):
    state, everyone = _Threads(words, blocks, threads, memory), np.ones(blocks * threads, bool)
    for line in text.partition("{\n")[2].splitlines()[:-1]:
        (opcode, *operands), mask = re.split(r"[\s,{}]+", line.strip(" ;}")), everyone
        if opcode.startswith("@"):
            mask = state.registers[opcode[1:]] == 1
            opcode, *operands = operands
        if opcode != ".reg" and mask.any():
            state.execute(opcode, operands, mask)
