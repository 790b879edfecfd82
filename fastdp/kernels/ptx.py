"""Turn a kernel that numba has compiled into PTX, for an NVIDIA GPU.

Starting from numba's own LLVM code means that a user's function has the same meaning on both processors, with the
same checks of its indices and divisions. numba's CUDA targets have no such checks.
"""

import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import llvmlite.binding as llvm
import numpy as np

TRIPLE, OLDEST_GPU = "nvptx64-nvidia-cuda", "sm_75"  # the driver compiles PTX for any later one
ENTRY = "each_worker"
# The intrinsics for which LLVM has PTX of its own. It would abort the process on another.
NATIVE = re.compile(
    r"llvm\.(nvvm|lifetime|assume|expect|experimental|mem(cpy|move|set)|[su](min|max|cmp|add|sub|mul)|f?abs|ct|fsh|bswap"
    r"|bitreverse|sqrt|floor|ceil|trunc|rint|round|nearbyint|fma|fmuladd|copysign|(min|max)(num|imum)|is\.fpclass"
    r"|fpto[su]i|vector\.reduce|masked|trap|stack)"
)


class UnsupportedError(Exception):
    """The code needs something that only the CPU has."""


def translate(compiled: Any, find_libdevice: Callable[[], str]) -> str:
    """Return a GPU kernel that takes a count, and the `flattened` arguments of a numba overload after its first.

    It calls the overload once for each number below the count. An exception ends that call, and no more.
    """
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    machine = llvm.Target.from_triple(TRIPLE).create_target_machine(OLDEST_GPU, opt=3)
    name, source = compiled.fndesc.llvm_func_name, compiled.library.get_llvm_str()
    source = re.sub(r"(?m)^.*call void @NRT_(in|de)cref\(.*$", "", source)  # nothing on the GPU is counted
    source = re.sub(r"(?m)^(@numba\.dynamic\.globals\S*) = .*$", r"\1 = external global ptr", source)  # the CPU's
    module = _parse(_with_device_math(source), machine)
    module.link_in(_parse(_entry(module.get_function(name)), machine))
    if missing := _keep_what_runs(module, machine):
        if any(one.startswith("__nv_") for one in missing):
            library = llvm.parse_bitcode(Path(find_libdevice()).read_bytes())
            library.triple, library.data_layout = module.triple, module.data_layout
            module.link_in(library)
        missing = _keep_what_runs(module, machine)
    if any("NRT_" in one for one in missing):
        raise UnsupportedError("it makes a list, an array or a text; use tuples and numbers")
    if "numba.dynamic.globals" in str(module):
        raise UnsupportedError("it reads a large or strided global array; pass that in params")
    if missing:
        raise UnsupportedError(f"it calls {', '.join(one.removeprefix('__nv_') for one in missing)}")
    return str(machine.emit_assembly(module))


def flattened(value: Any) -> Iterator[Any]:
    """Spell an argument out as numba's calling convention does. Arrays are on the device."""
    null = np.uint64(0)
    if isinstance(value, tuple):
        for item in value:
            yield from flattened(item)
    elif value is None:
        yield null
    elif isinstance(value, int | float | np.generic):
        yield np.asarray(value)[()]
    else:
        yield from (null, null, np.int64(value.size), np.int64(value.itemsize), value)
        yield from map(np.int64, value.shape + value.strides)


def _parse(source: str, machine: Any) -> Any:
    module = llvm.parse_assembly(source)
    module.triple, module.data_layout = TRIPLE, str(machine.target_data)
    return module


def _with_device_math(source: str) -> str:
    """Give mathematical functions the names that they have in NVIDIA's libdevice."""
    declared, renamed = re.findall(r"(?m)^declare .*?(?:double|float) @([\w.]+)\(", source), dict[str, str]()
    for name in declared:
        stem = re.sub(r"\.f32$", "f", name.removeprefix("llvm.").removeprefix("numba_").removesuffix(".f64"))
        if not NATIVE.match(name) and "." not in stem:
            renamed[name] = "__nv_" + re.sub("^gamma", "tgamma", stem)
    source = re.sub(r"@([\w.]+)\(", lambda found: f"@{renamed.get(found[1], found[1])}(", source)
    for kind, name in ("double", "__nv_fmod"), ("float", "__nv_fmodf"):  # PTX has no exact remainder
        source = re.sub(rf"frem (?:\w+ )*{kind} (\S+), (\S+)", rf"call {kind} @{name}({kind} \1, {kind} \2)", source)
        source += f"\ndeclare {kind} @{name}({kind}, {kind})"
    lines = dict[Any, str]()  # two names may have become one
    for place, line in enumerate(source.splitlines()):
        lines[found[1] if (found := re.match(r"declare .*@(__nv_\w+)", line)) else place] = line
    return "\n".join(lines.values())


def _entry(function: Any) -> str:
    """numba's first two parameters receive the result and the exception."""
    kinds = [str(argument.type) for argument in function.arguments]
    passed = ", ".join(f"{kind} %a{place}" for place, kind in enumerate(kinds[3:]))
    registers = {name: f"@llvm.nvvm.read.ptx.sreg.{name}.x()" for name in ("ctaid", "ntid", "tid")}
    return "\n".join(
        [
            *(f"declare i32 {register}" for register in registers.values()),
            f'declare i32 @"{function.name}"({", ".join(kinds)})',
            f"define ptx_kernel void @{ENTRY}(i64 %count, {passed}) {{",
            *(f"%{name} = call i32 {register}" for name, register in registers.items()),
            "%result = alloca i64\n%exception = alloca i64",
            "%before = mul i32 %ctaid, %ntid\n%narrow = add i32 %before, %tid\n%worker = zext i32 %narrow to i64",
            "%wanted = icmp slt i64 %worker, %count\nbr i1 %wanted, label %work, label %done",
            f'work:\ncall i32 @"{function.name}"(ptr %result, ptr %exception, i64 %worker, {passed})\nbr label %done',
            "done:\nret void\n}",
        ]
    )


def _keep_what_runs(module: Any, machine: Any) -> list[str]:
    """Optimise, drop all that the entry does not reach, and name what it still lacks."""
    for item in (*module.functions, *module.global_variables):
        if not item.is_declaration and item.name != ENTRY and not item.name.startswith("llvm."):
            item.linkage = "internal"
    builder = llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options(speed_level=2))
    builder.getModulePassManager().run(module, builder)
    return [one.name for one in module.functions if one.is_declaration and not NATIVE.match(one.name)]
