"""Run on the CPU the program that XLA has optimised for an H100.

The optimised HLO is rewritten, one instruction at a time, into HLO that any device takes: a fusion
becomes a call, a bitcast is spelled out, layouts are dropped, and a library call gets a stand-in.
So the rehearsal shows what the GPU's compiler passes do to a program's meaning. It does not run the
card's machine code, its order of summation or its libraries.

JAX has no public reader of HLO text, so this file, and no other, uses two of jaxlib's own modules.
"""

import re
from functools import cache, partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxlib import _hlo, _jax
from rehearsal.card import compiled_for_h100
from rehearsal.libraries import stand_in

from qeclipse_jax._jax.options import optimiser_is_off

_INSTRUCTION = re.compile(r"\s+(ROOT )?%(\S+) = (.*?) ([a-z][\w-]*)\((.*?)\)((?:, .*)?)$")
_ARRAY = re.compile(r"(pred|[a-z]+\d+)\[([\d,]*)\](?:\{([\d,]*)[^}]*\})?")
# These say how to run an instruction, and not what it computes. They come after all the others.
_HINTS = re.compile(
    r", (control-predecessors|backend_config|frontend_attributes|sharding"
    r"|output_to_operand_aliasing)=.*"
)
# The card's machine code is never run, and these leave its HLO as it is.
_QUICK_MACHINE_CODE = {
    "xla_gpu_disable_gpuasm_optimizations": True,
    "xla_gpu_force_compilation_parallelism": 1,
}
_KINDS = {"f": "float", "s": "int", "u": "uint", "bf": "bfloat", "c": "complex"}


class Buffer(NamedTuple):
    element: str
    shape: tuple
    major_to_minor: tuple

    @property
    def dtype(self):
        if self.element == "pred":
            return np.dtype(bool)
        kind, bits = re.fullmatch(r"(\D+)(\d+)", self.element).groups()
        return jnp.dtype(_KINDS[kind] + bits)

    @property
    def in_memory(self):
        return [self.shape[axis] for axis in self.major_to_minor]

    def text(self, shape=None):
        return f"{self.element}[{_commas(self.shape if shape is None else shape)}]"


def _commas(numbers):
    return ",".join(map(str, numbers))


def _numbers(text):
    return tuple(map(int, re.findall(r"\d+", text)))


def _buffers(shape):
    return tuple(
        Buffer(element, _numbers(sides), _numbers(layout)[::-1])
        for element, sides, layout in _ARRAY.findall(shape)
    )


def _without_layouts(text):
    return _ARRAY.sub(r"\1[\2]", text)


def _reinterpreted(name, operand, source, target):
    """The lines that read the bytes of `source` as `target`. The last defines `name`."""
    widest = max(source.dtype.itemsize, target.dtype.itemsize)
    count = int(np.prod(source.shape)) * source.dtype.itemsize // widest

    def words(buffer):
        parts = widest // buffer.dtype.itemsize
        return buffer.text([count, parts] if parts > 1 else [count])

    steps = [
        (source.text(source.in_memory), "transpose", source.major_to_minor),
        (words(source), "reshape", None),
        (words(target), "bitcast-convert" if source.element != target.element else "copy", None),
        (target.text(target.in_memory), "reshape", None),
        (target.text(), "transpose", np.argsort(target.major_to_minor)),
    ]
    lines = []
    for number, (shape, opcode, axes) in enumerate(steps, 1):
        result = name if number == len(steps) else f"{name}.step{number}"
        order = "" if axes is None else f", dimensions={{{_commas(axes)}}}"
        lines.append(f"%{result} = {shape} {opcode}(%{operand}){order}")
        operand = result
    return lines


def _library_computations(name, attributes, operands, results):
    """The HLO of a library call's stand-in. Its last computation is called `name`."""
    shapes = [jax.ShapeDtypeStruct(buffer.shape, buffer.dtype) for buffer in operands]
    function = jax.jit(partial(stand_in(attributes), attributes, results), keep_unused=True)
    with jax.enable_x64(True), jax.numpy_rank_promotion("allow"):
        module = function.lower(*shapes).compiler_ir("hlo").as_hlo_module()
    computations = _computations(_text(module))
    computations = re.sub(r"%([\w.-]+)", rf"%{name}.\1", computations)
    return re.sub(r"ENTRY %\S+", f"%{name}", computations)


def _text(module):
    """The usual text leaves out every constant of over ten entries, and reads back as noise."""
    options = _hlo.HloPrintOptions()
    options.print_large_constants = True
    options.print_operand_shape = False
    options.print_metadata = False
    return module.to_string(options)


def _computations(module):
    """The text of a module, less its header and its tables of source lines."""
    return module[re.search(r"^(ENTRY )?%", module, re.MULTILINE).start() :]


def translated(module):
    buffers = {}
    libraries = []
    lines = []
    for line in _computations(module).splitlines():
        instruction = _INSTRUCTION.match(line)
        if instruction is None:
            lines.append(_without_layouts(line))
            continue
        root, name, shape, opcode, arguments, attributes = instruction.groups()
        buffers[name] = _buffers(shape)
        operands = re.findall(r"%([\w.-]+)", arguments)
        if opcode == "bitcast":
            (operand,) = operands
            own = _reinterpreted(name, operand, *buffers[operand], *buffers[name])
        else:
            if opcode == "custom-call":
                callee = f"library{len(libraries)}"
                given = [buffers[operand][0] for operand in operands]
                libraries.append(_library_computations(callee, attributes, given, buffers[name]))
                attributes = f", to_apply=%{callee}"
            attributes = re.sub(r", kind=\w+, calls=", ", to_apply=", _HINTS.sub("", attributes))
            opcode = "call" if opcode in ("fusion", "custom-call") else opcode
            own = [f"%{name} = {_without_layouts(shape)} {opcode}({arguments}){attributes}"]
        own[-1] = (root or "") + own[-1]
        lines += own
    return "\n".join(["HloModule rehearsal", *libraries, *lines])


def rehearsed(function, options=None):
    """`function` of pytrees of arrays, as it is compiled for the card with these options."""
    cpu = jax.devices("cpu")[0]

    @cache
    def load(tree, shapes, x64):
        for_the_card = (options or {}) | (_QUICK_MACHINE_CODE if optimiser_is_off() else {})
        program = compiled_for_h100(function, jax.tree.unflatten(tree, shapes), for_the_card)
        (optimised,) = program.runtime_executable().hlo_modules()
        module = _hlo.hlo_module_from_text(translated(_text(optimised)))
        code = _jax.mlir.hlo_to_stablehlo(module.as_serialized_hlo_module_proto())
        for_the_cpu = _jax.CompileOptions()
        if optimiser_is_off():  # as JAX itself would
            for_the_cpu.executable_build_options.debug_options.xla_backend_optimization_level = 0
        executable = cpu.client.compile_and_load(code, _jax.DeviceList((cpu,)), for_the_cpu)
        return executable, program.out_tree

    def call(*arguments):
        leaves, tree = jax.tree.flatten(jax.device_put(arguments, cpu))
        shapes = tuple(jax.ShapeDtypeStruct(leaf.shape, leaf.dtype) for leaf in leaves)
        executable, results = load(tree, shapes, jax.config.jax_enable_x64)
        return jax.tree.unflatten(results, executable.execute(leaves))

    return call
