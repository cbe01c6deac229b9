"""From the engine's bitcode to functions that Python can call."""

import ctypes
from collections.abc import Callable
from typing import Any

from llvmlite import binding

from workbench.engine.language.entries import entries, kinds_of
from workbench.engine.language.records import Record

_METH_O = 8


def symbol(function: Callable[..., Any]) -> str:
    return f"workbench_{function.__name__}"


def target_machine() -> Any:
    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    target = binding.Target.from_triple(binding.get_process_triple())
    return target.create_target_machine(opt=2, codemodel="jitdefault", jit=True)


def machine_code(bitcode: bytes) -> bytes:
    machine, module = target_machine(), binding.parse_bitcode(bitcode, binding.create_context())
    module.triple, module.data_layout = machine.triple, str(machine.target_data)
    return bytes(machine.emit_object(module))


def load(code: bytes) -> Callable[[Callable[..., Any]], int]:
    """Return what gives the address of each entry. The code stays for good."""
    linker = binding.create_mcjit_compiler(binding.parse_assembly(""), target_machine())
    linker.add_object_file(binding.ObjectFileRef.from_data(code))
    linker.finalize_object()
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(linker))
    addresses = {function: linker.get_function_address(symbol(function)) for function in entries}
    return addresses.__getitem__


def _c_type(kind: Any) -> Any:
    return ctypes.c_double if kind is float else ctypes.c_int64


def foreign(function: Callable[..., Any], address: int) -> Callable[..., Any]:
    """It takes records or their addresses."""
    parameters, result = kinds_of(function)
    prototype = ctypes.CFUNCTYPE if entries[function].blocks else ctypes.PYFUNCTYPE
    call = prototype(_c_type(result), *map(_c_type, parameters))(address)
    if isinstance(result, type) and issubclass(result, Record):
        return lambda *args: result(call(*args))
    return call


def interpreted(function: Callable[..., Any]) -> Callable[..., Any]:
    """As `foreign`, with nothing compiled."""
    parameters, around = kinds_of(function)[0], entries[function].around

    def call(*given: Any) -> Any:
        args = [
            value if isinstance(value, bytes | kind) else kind(value)
            for value, kind in zip(given, parameters, strict=True)
        ]
        if around is None:
            return function(*args)
        around[0](args[0])
        result = function(*args)
        around[1](args[0])
        return result

    return call


class _MethodDef(ctypes.Structure):
    _fields_ = (
        ("name", ctypes.c_char_p),
        ("function", ctypes.c_void_p),
        ("flags", ctypes.c_int),
        ("doc", ctypes.c_char_p),
    )


def built_in(name: str, address: int) -> Callable[..., Any]:
    """Return a built-in function of one object, which is far cheaper to call than ctypes."""
    definition = _MethodDef(name.encode(), address, _METH_O, None)
    prototype = ctypes.PYFUNCTYPE(
        ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p
    )
    new_function = prototype(("PyCFunction_NewEx", ctypes.pythonapi))
    # As the function's `self`, the definition lives as long as it is needed.
    function: Callable[..., Any] = new_function(ctypes.addressof(definition), definition, None)
    return function
