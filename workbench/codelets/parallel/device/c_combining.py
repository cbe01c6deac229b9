"""The C by which threads combine their values: atomically, in a warp, and in a block."""

from workbench.codelets.parallel import tree
from workbench.codelets.parallel.device.c_values import Values, Verbatim
from workbench.codelets.parallel.device.stages import BLOCK
from workbench.codelets.parallel.tree import DType, Element, Var

BARRIERS = {"cuda": "__syncthreads();", "opencl": "barrier(CLK_LOCAL_MEM_FENCE);"}
_WORDS = {"+": "add", "*": "multiply", "&": "and", "|": "or", "^": "xor"}
_SWAPPING = """{inline} void {name}({space}{T}* at, {T} value) {{
    {volatile}{W}* word = ({volatile}{W}*){address};
    union {{ {W} bits; {T} lanes[{lanes}]; }} old, next;
    do {{
        old.bits = next.bits = *word;
        next.lanes[{lane}] = {combined};
    }} while (next.bits != old.bits && {swap}, old.bits, next.bits) != old.bits);
}}"""
_ACROSS_WARP = """__device__ inline {T} {name}({T} value) {{
    for (int gap = 16; gap > 0; gap /= 2) {{
        {T} other = __shfl_down_sync(~0u, value, gap);
        value = {both};
    }}
    return __shfl_sync(~0u, value, 0);
}}"""
_ACROSS_GROUP = """static inline {T} {name}({T} value, __local long* words) {{
    {block}(value, words, get_local_id(0), get_local_size(0));
    value = *(__local {T}*)words;
    barrier(CLK_LOCAL_MEM_FENCE);
    return value;
}}"""
_BY_WARP = """// If a whole warp updates one element, one of its threads does so for all.
__device__ inline void {name}({T}* at, {T} value) {{
    if (__activemask() == ~0u && __all_sync(~0u, (size_t)at == __shfl_sync(~0u, (size_t)at, 0))) {{
        value = {across};
        if (threadIdx.x % 32 != 0) return;
    }}
    {atomic}
}}"""
_ACROSS_BLOCK = """{inline} {T} {name}({T} value, {space}long* words, int rank, int members) {{
    {space}{T}* all = ({space}{T}*)words;
    int at = rank % {N};
    for (int first = 0; first < members; first += {N}) {{
        if (rank - at == first) all[at] = first ? {both} : value;
        {barrier}
    }}
    for (int gap = {N} / 2; gap > 0; gap /= 2) {{
        if (rank < gap && rank + gap < members) {{
            value = all[at + gap];
            value = all[at] = {both};
        }}
        {barrier}
    }}
    return value;
}}"""
_ACROSS_WARPS = """__device__ inline {T} {name}({T} value, long* words, int rank, int members) {{
    value = {across};
    if (rank % 32 == 0) (({T}*)words)[rank / 32] = value;
    __syncthreads();
    value = rank < members / 32 ? (({T}*)words)[rank] : {unchanged};
    __syncthreads();
    return rank < 32 ? {across} : value;
}}"""


class Combining(Values):
    # Whether the blocks are known to be made of whole warps.
    has_whole_warps = False

    def word(self, op: str) -> str:
        return _WORDS.get(op, op)

    def combination(self, op: str, dtype: DType, *texts: str) -> str:
        return self.text(tree.combined(op, *(Verbatim(text, dtype) for text in texts)))

    def atomic(self, op: str, dtype: DType, at: str, value: str, *, is_local: bool = False) -> str:
        """Return the statement that combines a value with what a pointer points to."""
        word, kind = self.word(op), self.type(dtype, in_memory=True)
        is_native = dtype.itemsize >= 4 and op != "*" and dtype.kind != "f"
        if self.is_cuda and (is_native or (op == "+" and dtype.kind == "f")):
            if dtype.itemsize == 8 and dtype.kind != "f":
                is_signed = dtype.kind == "i" and op in ("min", "max")
                wide = "long long" if is_signed else "unsigned long long"
                at, value = f"({wide}*){at}", f"({wide})({value})"
            return f"atomic{word.title()}({at}, {value});"
        if not self.is_cuda and dtype.itemsize == 8:
            extension = "#pragma OPENCL EXTENSION cl_khr_int64_base_atomics : enable"
            self.definitions.setdefault(extension, extension)
        if not self.is_cuda and is_native and (dtype.itemsize == 4 or op == "+"):
            return f"{'atomic' if dtype.itemsize == 4 else 'atom'}_{word}({at}, {value});"
        space = "" if self.is_cuda else "__local " if is_local else "__global "
        name = f"wb_atomic_{word}_{dtype}" + "_local" * (is_local and not self.is_cuda)
        if name not in self.definitions:
            size, lanes = dtype.itemsize, max(4 // dtype.itemsize, 1)
            lane = f"(size_t)at % 4 / {size}" if lanes > 1 else "0"
            bits = "unsigned int" if size < 8 else "unsigned long" + " long" * self.is_cuda
            combined = self.combination(op, dtype, f"old.lanes[{lane}]", "value")
            swap = "atomic_cmpxchg(word" if size < 8 else "atom_cmpxchg(word"
            self.definitions[name] = _SWAPPING.format(
                inline=self.inline,
                name=name,
                space=space,
                T=kind,
                W=bits,
                volatile=f"volatile {space}",
                address="at" if lanes == 1 else f"(at - {lane})",
                swap=f"atomicCAS(({bits}*)word" if self.is_cuda else swap,
                lanes=lanes,
                lane=lane,
                combined=combined,
            )
        return f"{name}({at}, {value});"

    def across_lanes(self, op: str, variable: Var) -> str:
        """Return what combines a variable of each thread in a warp, for them all."""
        dtype, own = variable.dtype, self.name(variable)
        name, kind = f"wb_lanes_{self.word(op)}_{dtype}", self.type(dtype, in_memory=True)
        if self.is_cuda:
            both = self.combination(op, dtype, "value", "other")
            self.definitions[name] = _ACROSS_WARP.format(name=name, T=kind, both=both)
            return f"{name}({own})"
        self.definitions[name] = _ACROSS_GROUP.format(
            name=name, T=kind, block=self.across_block(op, dtype)
        )
        return f"{name}({own}, wb_words)"

    def by_warp(self, op: str, target: Element, value: str) -> str:
        dtype = target.dtype
        name, kind = f"wb_warp_{self.word(op)}_{dtype}", self.type(dtype)
        across, atomic = (
            self.across_lanes(op, Verbatim("value", dtype)),
            self.atomic(op, dtype, "at", "value"),
        )
        self.definitions[name] = _BY_WARP.format(name=name, T=kind, across=across, atomic=atomic)
        return f"{name}({self.address(target)}, {value});"

    def across_block(self, op: str, dtype: tree.DType) -> str:
        """Return the function that combines a value of each thread, for the block's first."""
        name, kind = f"wb_block_{self.word(op)}_{dtype}", self.type(dtype, in_memory=True)
        space, barrier = "" if self.is_cuda else "__local ", BARRIERS[self.target]
        if self.has_whole_warps:
            across, unchanged = (
                self.across_lanes(op, Verbatim("value", dtype)),
                tree.identity(op, dtype),
            )
            words = {"name": name, "T": kind, "across": across, "unchanged": self.text(unchanged)}
            self.definitions[name] = _ACROSS_WARPS.format(**words)
        elif name not in self.definitions:
            both = self.combination(op, dtype, "all[at]", "value")
            self.definitions[name] = _ACROSS_BLOCK.format(
                inline=self.inline,
                name=name,
                T=kind,
                space=space,
                barrier=barrier,
                both=both,
                N=BLOCK,
            )
        return name
