"""The kernels of a program that XLA has compiled for a GPU, with their bytes and operations."""

import math
import re
from typing import NamedTuple

FREE = {"parameter", "constant", "tuple", "get-tuple-element", "bitcast", "opt-barrier"}
PICKS = {"slice", "dynamic-slice", "gather"}  # read only as much as they give
UPDATES = {"dynamic-update-slice": 1, "scatter": 2}  # write this operand into the first, in place
MOVES = FREE | PICKS | {*UPDATES, "broadcast", "copy", "transpose", "reshape", "concatenate", "pad"}


class Instruction(NamedTuple):
    name: str
    shape: str
    opcode: str
    operands: list
    rest: str

    def field(self, pattern):
        return re.search(pattern, self.rest)[1]


class Kernel(NamedTuple):
    name: str
    shape: str
    bytes: float
    operations: float


def arrays(shape):
    """The bytes of an entry, and the sides, of each array in a shape."""
    found = re.findall(r"(?:pred|[a-z]+(\d+))\[([\d,]*)\]", shape)
    return [(int(bits or 8) / 8, [*map(int, re.findall(r"\d+", sides))]) for bits, sides in found]


def entries(instruction):
    return sum(math.prod(sides) for _, sides in arrays(instruction.shape))


def size(instruction):
    return sum(width * math.prod(sides) for width, sides in arrays(instruction.shape))


def parse(text):
    """Each computation's instructions, with the result last. The entry is named "ENTRY"."""
    computations = {}
    for entry, name, body in re.findall(r"^(ENTRY )?%(\S+) \(.*?\{\n(.*?)^\}", text, re.M | re.S):
        own = {}
        for line in re.findall(r"%(\S+) = (.*?) ([a-z][\w-]*)\((.*?)\)(.*)", body):
            operands = [own[used] for used in re.findall(r"%([\w.-]+)", line[3])]
            own[line[0]] = Instruction(*line[:3], operands, line[4])
        computations[entry.strip() or name] = list(own.values())
    return computations


def traffic(fused):
    """Each input is read once and each output written once, as far as the kernel touches them."""

    def read(source):
        total = 0
        for user in fused:
            for place, operand in enumerate(user.operands):
                if operand is not source or (place == 0 and user.opcode in UPDATES):
                    continue
                if user.opcode == "bitcast":
                    total += read(user)
                else:
                    total += size(user if place == 0 and user.opcode in PICKS else source)
        return min(total, size(source)) if source is not fused[-1] else size(source)

    def written(result):
        if result.opcode in ("tuple", "bitcast"):
            return sum(map(written, result.operands))
        return size(result.operands[UPDATES[result.opcode]] if result.opcode in UPDATES else result)

    return written(fused[-1]) + sum(read(one) for one in fused if one.opcode == "parameter")


def operations(one):
    if contracted := re.search(r'lhs_contracting_dim\w*(?:=\{|":\[")(\d+)', one.rest):
        depth = arrays(one.operands[0].shape)[0][1][int(contracted[1])]
        return 2 * depth * math.prod(arrays(one.shape)[0][1])
    if one.opcode in ("reduce", "sort"):
        return sum(map(entries, one.operands))
    return 0 if one.opcode in MOVES else entries(one)


def kernels(text, trips):
    """Return [(kernel, times launched)] and the flags read back, given the named loops' trips."""
    computations, runs, read_backs = parse(text), [], 0

    def visit(name, times):
        nonlocal read_backs
        for one in computations[name]:
            if one.opcode == "while":
                if fixed := re.search(r'"known_trip_count":\{"n":"(\d+)"', one.rest):
                    total = times * int(fixed[1])  # the host counts these itself
                else:
                    total = trips[one.field(r'op_name="[^"]*(loop[\d_]+)/while"')]
                    read_backs += total + times
                    visit(one.field(r"condition=%([\w.-]+)"), total + times)
                visit(one.field(r"body=%([\w.-]+)"), total)
            elif one.opcode == "fusion":
                fused = computations[one.field(r"calls=%([\w.-]+)")]
                work = sum(map(operations, fused))
                runs.append((Kernel(one.name, one.shape, traffic(fused), work), times))
            elif one.opcode in ("conditional", "call"):
                raise NotImplementedError(f"the model does not cover {one.name}")
            elif one.opcode not in FREE:
                # A library call's second result is scratch space.
                scratch = arrays(one.shape)[-1][1][0] if "__cublas" in one.rest else 0
                moved = size(one) - scratch + sum(map(size, one.operands))
                runs.append((Kernel(one.name, one.shape, moved, operations(one)), times))

    visit("ENTRY", 1)
    return runs, read_backs
