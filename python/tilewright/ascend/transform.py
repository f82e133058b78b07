"""The names of TileLang's passes for the 950. Each makes a function that takes a kernel, and gives it back as it stands
once Tilewright has done that job. docs/transform.md has the table."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

from .. import _core
from ..capture.function import PrimFunc
from ..errors import ArgumentError, choose
from ..kernel import JITKernel
from ..targets import NAMES, PassConfigKey, PassContext, kernel_options

# The points at which a kernel can be seen, in the order in which it passes them.
_POINTS = (
    "capture",
    "normalise",
    "cut-products",
    "shorten-routes",
    "assign-scalars",
    "costs",
    "pipeline-loops",
    "plan-memory",
    "insert-sync",
    "split-streams",
    "select-registers",
    "order-threads-in-ub",
    "order-threads-in-global-memory",
    "select-calls",
    "remove-dead-code",
)


@dataclasses.dataclass
class Transformed(PrimFunc):
    """It prints as it stands at `point`. It compiles as the kernel that it came from, with the passes' options."""

    point: str = "capture"
    ir: str = ""

    def script(self) -> str:
        return self.ir

    __str__ = script


@dataclasses.dataclass(frozen=True)
class Pass:
    point: str
    configs: dict[str, Any] = dataclasses.field(default_factory=dict)

    def __call__(self, kernel: PrimFunc | JITKernel) -> Transformed:
        function = kernel.prim_func if isinstance(kernel, JITKernel) else kernel
        if not isinstance(function, PrimFunc):
            raise ArgumentError(
                f"a pass takes a kernel, not a {type(kernel).__name__}",
                "Give it a @T.prim_func, a compiled kernel, or the `get_tir(...)` of a @jit function.",
            )
        point = max(self.point, getattr(function, "point", "capture"), key=_POINTS.index)
        fields = {field.name: getattr(function, field.name) for field in dataclasses.fields(PrimFunc)}
        fields["pass_configs"] = {**PassContext.current().config, **kernel.pass_configs, **self.configs}
        result = Transformed(**fields, point=point)
        target, after = ("reference", None) if point == "capture" else ("ascend-950", point)
        options = kernel_options(result.pass_configs)
        texts = result.texts_for(result.pass_configs)
        result.ir = "\n".join(_core.Kernel(text, NAMES.index(target), **options).ir(after) for text in texts)
        return result


def _at(point: str) -> Callable[[], Pass]:
    return functools.partial(Pass, point)


LegalizeSimdMerging = UnrollLoopSkipVF = NormalizeConflictHints = RewriteFp4ToFp4x2 = _at("capture")
NormalizeControlFlowForSchedule = _at("normalise")
AscendLayoutInference = NormalizeAscendFractalStorage = _at("cut-products")
RewriteDualCopy = InsertNd2Nz = _at("shorten-routes")
AssignCore = _at("assign-scalars")
EstimateLatency = _at("costs")
AnnotateMultiBufferEligible = AutoSchedule = PrepareMultiBuffer = _at("pipeline-loops")
MaterializeMultiBuffer = NormalizeBufferVersion = _at("pipeline-loops")
RewriteAscendBufferVersionLayout = InferBufferAliases = _at("plan-memory")
InsertSync = RewriteFlagToBuf = _at("insert-sync")
ResolveCore = LowerScheduledTIR = RestoreWhileLoops = _at("split-streams")
AscendSimdVFLowerParallel = _at("select-registers")
AscendLowerTileOp = AscendInsertOOBPadding = MarkScalarDcacheBypass = _at("select-calls")
AscendRemoveNoOp = _at("remove-dead-code")


def MergeUBAllocations(align_bytes: int = 16, disable_reuse: bool = False) -> Pass:
    """No buffer is aligned to less than its memory needs, which in UB is 32 bytes."""
    configs: dict[str, Any] = {
        PassConfigKey.TL_BUFFER_ALIGNMENT: align_bytes,
        PassConfigKey.TL_DISABLE_SHARED_MEMORY_REUSE: disable_reuse,
        PassConfigKey.TL_ALWAYS_REUSE_MEMORY: not disable_reuse,
    }
    return Pass("plan-memory", configs)


def AscendThreadSync(storage_scope: str) -> Pass:
    """Threads share only UB and global memory, so any other scope needs no barrier."""
    points = dict.fromkeys(("shared", "shared.dyn"), "order-threads-in-ub")
    points["global"] = "order-threads-in-global-memory"
    points |= dict.fromkeys(("local", "shared.l1", "shared.l0a", "shared.l0b", "shared.l0c"), "select-registers")
    return Pass(choose(points, storage_scope, "`storage_scope`"))
