"""The tensor-core instructions of each GPU, and a PTX kernel that runs one on many tiles."""

from dataclasses import dataclass

from weftcore.golden.spec import fragments as layout
from weftcore.golden.spec.errors import Error
from weftcore.golden.spec.formats import E4M3, E5M2, FP16, FP64, Mode
from weftcore.golden.spec.gpus import GPUS, Gpu

KERNEL = "tiles"
_WARPS_IN_GROUP = 4
_PTX_TYPES = {
    "fp16": "f16",
    "fp32": "f32",
    "fp64": "f64",
    "int8": "s8",
    "uint8": "u8",
    "int4": "s4",
    "uint4": "u4",
    "int32": "s32",
}


@dataclass(frozen=True)
class Instruction:
    """`terms` is k, or half of it if sparse. With `warpgroup` it is `wgmma`, on four warps."""

    mode: Mode
    terms: int
    selector: int = 0
    warpgroup: bool = False
    via_fp16: bool = False

    @property
    def warps(self) -> int:
        return _WARPS_IN_GROUP if self.warpgroup else 1

    @property
    def shape(self) -> tuple[int, int, int]:
        return layout.ROWS * self.warps, layout.COLUMNS, self.terms

    def __str__(self) -> str:
        mode, (m, n, k) = self.mode, self.shape
        a, b, d = (_PTX_TYPES.get(f.name, f.name) for f in (mode.a, mode.b, mode.accumulator))
        middle = f"{'.sp' * mode.sparse}.sync.aligned.m{m}n{n}k{k << mode.sparse}"
        if self.warpgroup:
            return f"wgmma.mma_async{middle}.{d}.{a}.{b}"
        return f"mma{middle}.row.col{'.satfinite' * mode.saturate}.{d}.{a}.{b}.{d}"


def profile_of(capability: int) -> Gpu:
    """The profile for a compute capability, such as 90."""
    if capability < 75:
        raise Error(f"compute capability {capability / 10} has no m16n8 mma.sync: 7.5 is the first")
    if capability >= 130:
        raise Error(f"there is no profile for compute capability {capability / 10}")
    firsts = {"blackwell": 100, "hopper": 90, "ada": 89, "ampere": 80, "turing": 75}
    return GPUS[next(name for name, first in firsts.items() if capability >= first)]


def instructions_of(capability: int) -> list[Instruction]:
    """Every mode of the GPU's profile that it has an m16n8 or, for FP8, a `wgmma` form of."""
    gpu, found = profile_of(capability), []
    if capability < 80:
        return [Instruction(mode, 8) for mode in gpu.modes if mode.a == FP16]
    for mode in gpu.modes:
        whole = mode.instruction_terms
        if mode.sparse and mode.a.bits not in (8, 16):
            continue  # For TF32 and INT4, the GPU's sparsity has another pattern than 2:4.
        if mode.a in (E4M3, E5M2):
            # The RTX 50 series, from 12.0, shares Blackwell's name but not this route.
            widens = gpu.fp8_via_fp16 and capability < 120
            if capability == 90:
                found.append(Instruction(mode, whole, warpgroup=True))
            if not mode.sparse or (not widens and mode.accumulator != FP16):
                found.append(Instruction(mode, whole, via_fp16=widens))
        elif mode.a != FP64 or capability >= 90:
            # The short shapes differ only in layout, which neither mixing nor saturation changes.
            has_short = mode.a != FP64 and mode.a == mode.b and not mode.saturate
            for terms in (whole, whole // 2)[: 1 + has_short]:
                selectors = layout.selectors(terms) if mode.sparse else 1
                found.append(Instruction(mode, terms, selector=len(found) % selectors))
    return found


def kernel(instruction: Instruction, capability: int) -> str:
    """One block for each tile. Each thread loads its registers from arrays of fragments."""
    mode = instruction.mode
    words = instruction.terms * mode.a.bits // 32
    counts = {"a": words // 2, "b": words << mode.sparse >> 2, "c": mode.accumulator.bits // 8}
    bits = 64 if mode.a == FP64 else 32
    registers = {x: [f"%{x}{n}" for n in range(count * 32 // bits)] for x, count in counts.items()}
    a, b, c = ("{" + ", ".join(names) + "}" for names in registers.values())

    def access(array: str, names: list[str], template: str) -> list[str]:
        return [
            f"ld.param.u64 %address, [{array}];",
            f"mad.wide.u32 %address, %thread, {len(names) * bits // 8}, %address;",
            *(template.format(name, f"[%address+{n * bits // 8}]") for n, name in enumerate(names)),
        ]

    load, store = f"ld.global.b{bits} {{0}}, {{1}};", f"st.global.b{bits} {{1}}, {{0}};"
    body = [line for x, names in registers.items() for line in access(f"{x}_in", names, load)]
    sparse = f", %metadata, {instruction.selector}" * mode.sparse
    if mode.sparse:
        body += access("metadata_in", ["%metadata"], load)
    if instruction.warpgroup:
        body += _through_shared_memory(registers["b"])
        body += [
            "wgmma.fence.sync.aligned;",
            f"{instruction} {c}, {a}, %descriptor{sparse}, 1, 1, 1;",
            "wgmma.commit_group.sync.aligned;",
            "wgmma.wait_group.sync.aligned 0;",
        ]
    else:
        body.append(f"{instruction} {c}, {a}, {b}, {c}{sparse};")
    body += access("d_out", registers["c"], store)

    arrays = ("a_in", "b_in", "c_in", "metadata_in", "d_out")
    return "\n".join(
        [
            ".version 8.7",
            f".target {'sm_90a' if instruction.warpgroup else f'sm_{min(capability, 90)}'}",
            ".address_size 64",
            f".visible .entry {KERNEL}({', '.join(f'.param .u64 {x}' for x in arrays)}) {{",
            f".reg .b{bits} %a<4>, %b<4>, %c<4>;",
            ".reg .b32 %thread, %inner, %metadata, %place;",
            ".reg .b64 %address, %descriptor;",
            "mov.u32 %inner, %tid.x;",
            "mov.u32 %thread, %ctaid.x;",
            f"mad.lo.u32 %thread, %thread, {layout.THREADS * instruction.warps}, %inner;",
            *body,
            "ret;",
            "}\n",
        ]
    )


def function_kernel(instruction: str) -> str:
    """One thread for each argument of a special function, in blocks of a warp."""
    return "\n".join(
        [
            ".version 8.7",
            ".target sm_75",
            ".address_size 64",
            f".visible .entry {KERNEL}(.param .u64 x_in, .param .u64 y_out) {{",
            ".reg .b32 %thread, %inner, %x;",
            ".reg .b64 %address;",
            "mov.u32 %inner, %tid.x;",
            "mov.u32 %thread, %ctaid.x;",
            f"mad.lo.u32 %thread, %thread, {layout.THREADS}, %inner;",
            "ld.param.u64 %address, [x_in];",
            "mad.wide.u32 %address, %thread, 4, %address;",
            "ld.global.b32 %x, [%address];",
            f"{instruction} %x, %x;",
            "ld.param.u64 %address, [y_out];",
            "mad.wide.u32 %address, %thread, 4, %address;",
            "st.global.b32 [%address], %x;",
            "ret;",
            "}\n",
        ]
    )


def _through_shared_memory(registers: list[str]) -> list[str]:
    """`wgmma` reads B as core matrices of 8 columns by 16 bytes. Without swizzling, register r of
    a warp's 32 threads is just core matrix r. Each warp has the same B, and writes the same."""
    core = 4 * layout.THREADS
    # The descriptor holds the address, and the steps to the next core in K and in N, over 16.
    steps = core >> 4 << 16 | core >> 4 << 32
    return [
        f".shared .align {core} .b8 b_shared[{core * len(registers)}];",
        "mov.u32 %place, b_shared;",
        "cvt.u64.u32 %descriptor, %place;",
        "bfe.u64 %descriptor, %descriptor, 4, 14;",
        f"or.b64 %descriptor, %descriptor, {steps};",
        f"and.b32 %inner, %inner, {layout.THREADS - 1};",
        "mad.lo.u32 %place, %inner, 4, %place;",
        *(f"st.shared.b32 [%place+{core * n}], {name};" for n, name in enumerate(registers)),
        "fence.proxy.async;",
        "bar.sync 0;",
    ]
