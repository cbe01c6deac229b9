"""From the IR that Clang makes for a GPU to one function for a thread, with all else inlined.

Only inlining and SROA are run. Any other pass might merge, move or drop the user's accesses, and
the checker would then judge a program that nobody wrote.
"""

import re
from dataclasses import dataclass, field
from functools import cached_property

from llvmlite import binding

from workbench.devices.base import SOURCE_NAME, BuildError, DeviceError

NAME = r'[%@](?:"[^"]*"|[-\w.$]+)'
ENTRY = "@wb.thread"
IDS = ("@threadIdx", "@blockIdx", "@blockDim", "@gridDim")
_LAYOUT = "e-i64:64-i128:128"
_SCALAR_BYTES = {"half": 2, "bfloat": 2, "float": 4, "double": 8, "ptr": 8}
_VARIABLE = re.compile(
    rf"^({NAME}) = ([\w ]*?)(?:addrspace\((\d)\) )?[\w ]*?(?:global|constant) ", re.M
)
_PARAMETER = re.compile(rf'(\w+) (?:[\w ]*byval\(({NAME}|[^)]*)\))?[^%]*%("[^"]*"|[-\w.$]+)')
_CONSTANT_INDEX = re.compile(r"= getelementptr [\w ]*\[(\d+) x .*, ptr %\S+, i64 0, i64 (-?\d+)")
_METADATA = re.compile(r",? ![\w.]+ !\d+")


@dataclass(frozen=True)
class Parameter:
    name: str
    type: str
    is_pointer: bool


@dataclass(frozen=True)
class Variable:
    """One of the source's own, or a string. `text` is its line of IR."""

    symbol: str
    name: str
    type: str
    size: int
    is_shared: bool
    text: str


@dataclass
class Function:
    """`blocks` has, by label, instructions that each come with their line in the user's source."""

    symbol: str
    head: str
    blocks: dict[str, list[tuple[str, int]]] = field(default_factory=dict)


class Module:
    def __init__(self, ir: str, kernel: str) -> None:
        found = re.search(rf"^define .*ptx_kernel void @{kernel}\((.*)\)[^()]*#(\d+)", ir, re.M)
        if not found:
            raise BuildError(f'It has no kernel {kernel}. Declare that `extern "C" __global__`.')
        bound = re.search(rf'^attributes #{found[2]} = .*"nvvm.maxntid"="(\d+)', ir, re.M)
        self.most_threads = min(int(bound[1]), 1024) if bound else 1024
        self.parameters = [
            Parameter(name.strip('"'), held or kind, kind == "ptr" and not held)
            for kind, held, name in _PARAMETER.findall(found[1])
        ]
        self._shared = {symbol for symbol, _, space in _VARIABLE.findall(ir) if space == "3"}
        self._sizes = dict(_SCALAR_BYTES)
        self.types = re.findall(rf"^{NAME} = type .*", ir, re.M)
        self._text = _inlined(_for_any_processor(ir) + self._entry(kernel))
        self._nodes = dict(re.findall(r"^(!\d+) = (?:distinct )?(!DI.*)", self._text, re.M))
        self._lines: dict[str, int] = {}
        # What is called and not defined here, with no attributes.
        self.declarations = {
            found[1]: re.sub(r" #\d+", "", found[0])
            for found in re.finditer(rf"^declare .*?({NAME})\(.*", self._text, re.M)
        }

    def size_of(self, type_: str) -> int:
        if bits := re.fullmatch(r"i(\d+)", type_):
            return -(-int(bits[1]) // 8)
        if type_ not in self._sizes:
            text = "\n".join([*self.types, f"@it = external global {type_}"])
            with binding.parse_assembly(text, binding.create_context()) as module:
                held = module.get_global_variable("it").global_value_type
                self._sizes[type_] = binding.create_target_data(_LAYOUT).get_abi_size(held)
        return self._sizes[type_]

    @cached_property
    def variables(self) -> list[Variable]:
        made = []
        for line in self._text.splitlines():
            if (found := _VARIABLE.match(line)) and (symbol := found[1]) not in IDS:
                type_, is_shared = leading_type(line[found.end() :]), symbol in self._shared
                if "external " in found[0] and not is_shared:
                    raise BuildError(f"The variable {plain(symbol)} is declared, and not defined.")
                size, text = self.size_of(type_), _METADATA.sub("", line)
                made.append(Variable(symbol, plain(symbol), type_, size, is_shared, text))
        return made

    @cached_property
    def functions(self) -> list[Function]:
        made = []
        for text in re.findall(r"^define .*?^}", self._text, re.M | re.S):
            # A switch takes several lines.
            head, *lines = re.sub(r"\n(?=    |  \])", " ", text).splitlines()[:-1]
            head, block = re.sub(r" #\d+| \{$", "", _METADATA.sub("", head)), []
            made.append(Function(re.findall(rf"({NAME})\(", head)[0], head))
            for line in filter(None, lines):
                if line[0] != " ":
                    block = made[-1].blocks["%" + re.split(r":(?: |$)", line)[0]] = []
                    continue
                at = re.search(r"!dbg (!\d+)", line)
                number = self._line(at[1]) if at else 0
                block.append((re.sub(r" #\d+", "", _METADATA.sub("", line)).strip(), number))
        return made

    def _line(self, location: str) -> int:
        """Return the innermost line that is the user's, and not a header's."""
        if location not in self._lines:
            fields = self._fields(location)
            file = self._fields(self._fields(fields["scope"])["file"])["filename"]
            line = int(fields["line"]) if file == f'"{SOURCE_NAME}"' else 0
            outer = fields.get("inlinedAt")
            self._lines[location] = line or (self._line(outer) if outer else 0)
        return self._lines[location]

    def _fields(self, node: str) -> dict[str, str]:
        return dict(re.findall(r'(\w+): ("[^"]*"|[^,)]+)', self._nodes[node]))

    def _entry(self, kernel: str) -> str:
        """Return the function that gives the kernel its arguments."""
        lines, values = [], []
        for index, each in enumerate(self.parameters):
            value, is_struct = f"%wb.value{index}", each.type[0] in "%[{<"
            lines.append(f"%wb.argument{index} = call ptr @wb.argument(i32 {index})")
            if each.is_pointer:
                lines.append(f"{value} = call ptr @wb.array(i32 {index})")
            elif is_struct:
                value, size = f'%"{each.name}.copy"', self.size_of(each.type)
                lines.insert(0, f"{value} = alloca {each.type}, align 16")
                copy = f"ptr {value}, ptr %wb.argument{index}, i64 {size}, i1 false"
                lines.append(f"call void @llvm.memcpy.p0.p0.i64({copy})")
            else:
                lines.append(f"{value} = load {each.type}, ptr %wb.argument{index}, align 1")
            values.append(f"{'ptr' if is_struct else each.type} {value}")
        # An inlined call keeps its lines only if it has one itself.
        lines += [f"call void @{kernel}({', '.join(values)}), !dbg !9000001", "ret void"]
        return "\n".join(
            [
                f"\ndefine void {ENTRY}() !dbg !9000000 {{\nentry:",
                *lines,
                "}\ndeclare ptr @wb.argument(i32)\ndeclare ptr @wb.array(i32)",
                '!9000000 = distinct !DISubprogram(name: "entry", file: !9000002, unit: !0, '
                "type: !DISubroutineType(types: !{}), spFlags: DISPFlagDefinition)",
                "!9000001 = !DILocation(line: 0, scope: !9000000)",
                '!9000002 = !DIFile(filename: "", directory: "")',
            ]
        )


def _for_any_processor(ir: str) -> str:
    """Take out address spaces and attributes, and make every function one to inline."""
    lines = [f'target datalayout = "{_LAYOUT}"']
    for line in ir.splitlines():
        if line.startswith(("target ", "attributes ", "$", "@llvm.")):
            continue
        line = re.sub(rf"addrspacecast \(ptr addrspace\(\d\) ({NAME}) to ptr\)", r"\1", line)
        line = re.sub(
            rf" addrspace\(\d\)| externally_initialized|,? comdat(\({NAME[4:]}\))?", "", line
        )
        if line.startswith("define "):
            line = re.sub(r"^define( (\w+_odr|weak|internal|dso_local|ptx_kernel))*", "", line)
            line = "define internal" + re.sub(r" #\d+", " alwaysinline", line)
        elif line.startswith("@"):
            line = re.sub(
                r" = ((\w+_odr|weak|dso_local) )+(?=global|constant)", " = internal ", line
            )
        if not line.startswith(("@", "!")):
            # The caller has made a copy of each struct that it passes.
            line = re.sub(rf" #\d+| byval\(({NAME}|[^)]*)\)| noalias", "", line)
        # SROA would drop an access at a constant index beyond an array, so that index is hidden.
        if (found := _CONSTANT_INDEX.search(line)) and not 0 <= int(found[2]) < int(found[1]):
            hidden = f"%wb.index{len(lines)}"
            lines.append(f"  {hidden} = call i64 @wb.index(i64 {found[2]})")
            line = line[: found.start(2)] + hidden + line[found.end(2) :]
        lines.append(line)
    return "\n".join([*lines, "declare i64 @wb.index(i64)"])


def _inlined(ir: str) -> str:
    try:
        module = binding.parse_assembly(ir, binding.create_context())
        module.verify()
    except RuntimeError as error:
        if "llvm.nvvm" in str(error):
            raise BuildError(str(error)) from None
        reason = " ".join(str(error).splitlines()[1:3])
        remedy = "Run `pip install --upgrade numba`, for an LLVM that is as new as ziglang's."
        raise DeviceError(f"cannot read what Clang makes ({reason})", remedy) from None
    binding.initialize_native_target()
    machine = binding.Target.from_default_triple().create_target_machine()
    builder = binding.create_pass_builder(machine, binding.create_pipeline_tuning_options(0))
    passes = binding.create_new_module_pass_manager()
    passes.add_always_inliner_pass()
    passes.add_sroa_pass()
    passes.add_sroa_pass()  # For the variables that only those of the first round pointed to.
    passes.add_global_dead_code_eliminate_pass()
    with module:
        passes.run(module, builder)
        return str(module)


def leading_type(text: str) -> str:
    """Return the type with which `text` begins."""
    depth = 0
    for token in re.finditer(rf"{NAME}|\w+|\S", text):
        depth += (token[0] in "<[{") - (token[0] in ">]}")
        if not depth:
            return text[: token.end()]
    return text


def plain(symbol: str) -> str:
    """Return the user's name for a variable or a function, which C++ and inlining have added to."""
    name = symbol[1:].strip('"')
    if not name.startswith("_Z"):
        return name.partition(".")[0]
    # A function's variable ends the symbol. Anything else is the first of its names to end a run.
    ends = (found for found in re.finditer(r"(?=E(\d+)(\w+))", name) if name.startswith("_ZZ"))
    for found in ends:
        if (
            re.fullmatch(r"(_\d|__\d+_)?", found[2][int(found[1]) :])
            and found[2][int(found[1]) - 1 :]
        ):
            return found[2][: int(found[1])]
    rest = re.sub(r"^_Z[A-Z]*", "", name)
    while length := re.match(r"L?(\d+)", rest):
        name, rest = rest[length.end() :][: int(length[1])], rest[length.end() + int(length[1]) :]
    return name
