"""Classify code as a stub or an implementation, and find the kernel that a chain belongs to."""

import re
from collections.abc import Iterable
from functools import cached_property
from itertools import islice

from gpucaps.analysis.branch_coverage import BranchCoverage, get_nested_directives
from gpucaps.fast_typing import Literal
from gpucaps.lazy_regex import compile_lazily
from gpucaps.source.functions import find_function_at
from gpucaps.source.model import Branch, Chain, SourceFile
from gpucaps.source.search import contains, iter_identifier_offsets

# stub:        only fails, or returns an empty value
# no-op:       is empty, or only discards its arguments
# computation: does arithmetic on its operands
# call:        passes its operands to a function or macro
# unknown:     none of these
type CodeKind = Literal["stub", "no-op", "computation", "call", "unknown"]

_MAX_STUB_BYTES = 3000
_MAX_CLASSIFIED_BYTES = 20_000
_MAX_USE_COUNT = 8

_UNIMPLEMENTED = rb"no_device_code|(?:not|un)_?(?:implemented|supported)|unreachable"
_TERMINATING_CALL = rb"(?:trap|abort|terminate|exit)\s*\("
_FAILURE_STATEMENT = (
    rb"\w*(?i:%b)\w*+(?!\s*[-+|]?=)" % _UNIMPLEMENTED
    + rb"|(?:std::|__|__builtin_)?%b|throw\b" % _TERMINATING_CALL
    + rb"|\w*(?i:assert)\w*\s*\(\s*(?:false|0|!\s*\")(?!\w)"
)
# Matches inside every `_FAILURE_STATEMENT`, and also in code that fails only conditionally.
_POSSIBLE_FAILURE = (
    rb"(?i:%b|%b|\bthrow\b|assert\w*\s*\(\s*(?:0|false|!)|#\s*error|always_false)"
    % (
        _UNIMPLEMENTED,
        _TERMINATING_CALL,
    )
)
_NO_OP_STATEMENT = compile_lazily(
    # A discarded call, increment or assignment has side effects.
    rb"(?:[\w:]*ignore\s*=|\(\s*void\s*\)|static_cast<void>)"
    rb"(?![^;]*[\w>](?<!sizeof)(?<!<void>)\s*\(|[^;]*(?:\+\+|--|[^=!<>]=(?!=)))[^;]*"
    rb"|(?:\w*(?:UNUSED|[Uu]nused)\w*|(?:if\s*\([^(){};]*\)[\s{]*)?printf)[^;]*"
    rb"|do\s*\{\s*\}\s*while\s*\(\s*(?:0|false)\s*\)"
    rb"|\w+\[[^\d;=][^;=]*\]\s*=\s*0(?:\.0*)?[fu]?"
)
_EMPTY_RETURN = compile_lazily(
    rb"return(?:\s*(?:[\w:<>]*\{\s*(?:0\.?0*f?\s*)?\}|[\w:<>]+\(\s*0?\s*\)|0(?:\.0*)?[fu]?|NAN))?"
)
# Code that looks like arithmetic or a call, but computes no result.
_BOILERPLATE = compile_lazily(
    rb"(?i)(?:unused|ignore|swallow|discard|assert|print|memset|fatal|fail|panic|error|\btie)"
    rb"\w*\s*\([^;]*"
    rb"|\bvoid\s*[)>]?\s*\([^;]*|\(void\)\s*\w+"  # discarded values
    rb"|#\s*(?:pragma|warning)[^\n]*|#\s*define\s+\w+(?:\([^)]*\))?"
    rb"|\([^(){};]*\)(?:const|noexcept|\s)*(?=\{)"  # parameters, or the condition of an `if`
    rb"|\([\s\w:]*\w\s+[*&]*\w+\s*,[^(){};]*\)"  # the parameters of a prototype
    rb"|\bfor\s*\([^;]*;[^;]*;|(?<=\[)[^\[\]]+"  # loop headers and subscripts
    rb"|\b(?:void|char|short|int|long|unsigned|float|auto|const|return)\s*\*"  # pointers
    rb"|\*\s*\w+\s*=(?!=)"
)
_LITERAL = compile_lazily(rb"\b(?:\d[\w.]*|__(?:FILE|LINE|func)__|nullptr|true|false)")
_ARITHMETIC = compile_lazily(
    rb"[\w)\]]\s*\*=?\s*[\w(]|\bv_(?:pk_)?(?:mul|mad)"
    rb"|[\w)\]]\s*\+=?\s*[\w(][^;+]*\+\s*[\w(]"  # a dot product with ones is a sum
)
_CALL_WITH_OPERANDS = compile_lazily(rb"[\w>]\s*\((?=[^;,]*\w)[^;,]*,[^;]{0,200}\w")
_BLOCK = compile_lazily(rb"\s*\{([^{}]*)\}\s*")
_ASSEMBLY_TRAP = compile_lazily(rb'\s*(?:__)?asm\w*[\s\w]*\(\s*"\s*s_trap[\s\w]*;?"\s*\)\s*;\s*')
# Omitting these changes timing, but no result.
_HINTS = (
    rb"(?:\s*__builtin_(?:prefetch|assume|amdgcn_(?:s_sleep|s_nop|s_setprio|iglp_opt"
    rb"|sched_(?:group_)?barrier|\w*prefetch\w*))\s*\([^;]*;)+\s*"
)
_CONSTANT_RETURN = rb"\s*return\s+[\w.:-]+\s*;\s*"
_TRIVIAL_BODY = compile_lazily(_CONSTANT_RETURN + b"|" + _HINTS)
_PROLOGUE_STATEMENT = compile_lazily(
    rb"\s*(?:(?:[\w:<>]+[\s*&]+)+\w+(?:\[[^]]*\])*\s*(?:=[^;]*)?|if\b[^;]*\breturn)?"
)
_MEMORY_STORE = compile_lazily(rb"(?:\*\w+|\])\s*[-+]?=(?!=)")
# A store through the pointer `name` of anything but a literal, or a call that receives `name`.
_RESULT_STORE = (
    rb"(?:\*%(name)b|\b%(name)b\s*\[[^;=]*\])\s*[-+*|]?=(?!=)(?!\s*-?[\d.]+\w*\s*;)"
    rb"|[;{}]\s*(?!(?:if|for|while|switch|return|\w*(?i:unused|assert|print|load|init)\w*)\b)"
    rb"[\w:]+(?:<[^;()]*>)?\([^;]*\b%(name)b\b[^;]*\);"
)
_MUTABLE_POINTER = compile_lazily(
    rb"[(,](?![^,*]*\bconst\b)[^,()*]*\*(?:\s*(?:const|__restrict\w*)\b)*\s*(\w+)"
)
_ASSIGNMENT = compile_lazily(rb"(?<![=!<>])=(?!=)|\+\+|--|\breturn\b\s*[^;\s]")
_CALLS_WITHOUT_VARIABLES = compile_lazily(rb'(?:\s*\w[\w\s]*\((?:[\s,":]|\d\w*)*\)\s*;)*\s*')
_SILENT_EXIT = compile_lazily(rb"\breturn\s*;")
_FALSE_STATIC_ASSERT = compile_lazily(rb"\s*static_assert\s*\(\s*(?:false|0)\b[^;]*;\s*")
_FUNCTION_END = compile_lazily(rb"(?:\s|#\s*endif)*\}")
_KERNEL_QUALIFIER = compile_lazily(rb"\b(?:__global__|__kernel|kernel\s+void)\b")
_CALL_OR_ARGUMENT = compile_lazily(rb"\w+\s*[<(,)]")


class StubClassifier:
    """The one stub classifier, for every command that reads source.

    `scan` reports a branch only if it is a stub. `patch` moves targets out of a branch only if it
    is a computation or a call, and cannot fail. Neither acts on a branch of unknown kind.
    """

    def __init__(self, stub_names: Iterable[str] = ()) -> None:
        """Treat the macros and functions in `stub_names`, from rule packs, as failures too."""
        self._stub_patterns = [rb"(?<!\w)" + re.escape(n.encode()) for n in stub_names if n]

    @cached_property
    def _failure_statement(self) -> re.Pattern[bytes]:
        return re.compile(b"|".join([_FAILURE_STATEMENT, *self._stub_patterns]))

    @cached_property
    def _possible_failure(self) -> re.Pattern[bytes]:
        return re.compile(b"|".join([_POSSIBLE_FAILURE, *self._stub_patterns]))

    def classify_code(self, code: bytes) -> CodeKind:
        """Return the kind of `code`, whose comments and strings must be blank."""
        if kind := self._classify_trivial_code(code):
            return kind
        code = _LITERAL.sub(b"?", _BOILERPLATE.sub(b" ", code[:_MAX_CLASSIFIED_BYTES]))
        if _ARITHMETIC.search(code):
            return "computation"
        return "call" if _CALL_WITH_OPERANDS.search(code) else "unknown"

    def is_implementation(self, code: bytes) -> bool:
        """Return whether `code` computes a result, or passes its operands to a callee."""
        return self.classify_code(code) in ("computation", "call")

    def can_fail(self, code: bytes) -> bool:
        """Return whether `code` contains a trap, an `#error` or another stub marker."""
        return bool(self._possible_failure.search(code))

    def find_stub_branches(
        self, chain: Chain, coverages: list[BranchCoverage]
    ) -> list[BranchCoverage]:
        """Return the stubs among the `coverages` of `chain`, if another branch is nontrivial."""
        selected = [coverage for coverage in coverages if coverage.selected_mask]
        stubs = [coverage for coverage in selected if self._is_stub_branch(chain, coverage.branch)]
        other_branches = [coverage.branch for coverage in selected if coverage not in stubs]
        return stubs if stubs and any(map(_is_nontrivial, other_branches)) else []

    def _is_stub_branch(self, chain: Chain, branch: Branch | None) -> bool:
        code = branch.body if branch else b""
        if branch and _ASSEMBLY_TRAP.fullmatch(chain.source.text, branch.directive.end, branch.end):
            return True
        kind = self._classify_trivial_code(code)
        if kind is None or find_build_error(branch):
            return False
        if all(
            other is branch or _CALLS_WITHOUT_VARIABLES.fullmatch(other.body)
            for other in chain.branches
        ) and is_skipped_epilogue(chain, branch):
            return False  # the other branches add only a fence or a similar call
        if kind == "stub":
            return True
        # A no-op is a stub only if no code follows it in the function.
        if not _FUNCTION_END.match(chain.source.code, chain.end):
            return False
        return bool(code.replace(b";", b"").strip()) or _is_entire_function_body(chain)

    def _classify_trivial_code(self, code: bytes) -> Literal["stub", "no-op"] | None:
        if len(code) > _MAX_STUB_BYTES:
            return None
        kind: Literal["stub", "no-op"] = "no-op"
        if block := _BLOCK.fullmatch(code):
            code = block[1]
        for statement in filter(None, map(bytes.strip, code.split(b";"))):
            if self._failure_statement.match(statement) or _EMPTY_RETURN.fullmatch(statement):
                kind = "stub"
            elif not _NO_OP_STATEMENT.fullmatch(statement):
                return None
        return kind


def find_build_error(branch: Branch | None) -> int | None:
    """Return the offset of an `#error` or a `static_assert(false)` directly in `branch`."""
    if branch is None:
        return None
    source, start = branch.chain.source, branch.directive.end
    if assertion := _FALSE_STATIC_ASSERT.fullmatch(source.code, start, branch.end):
        return source.code.index(b"static_assert", assertion.start())
    for directive in get_nested_directives(branch):
        if directive.keyword == "error" and source.find_branch_at(directive.start) is branch:
            return directive.start
    return None


def is_skipped_epilogue(chain: Chain, branch: Branch | None) -> bool:
    """Return whether `branch` does nothing at the end of a function that has stored its result.

    That excludes a `chain` with an assignment, which may compute or complete the result.
    """
    code = chain.source.code
    statements = _SILENT_EXIT.sub(b"", branch.body if branch else b"").split(b";")
    if not _FUNCTION_END.match(code, chain.end) or not all(
        _NO_OP_STATEMENT.fullmatch(statement)
        for statement in filter(None, map(bytes.strip, statements))
    ):
        return False
    if any(other is not branch and _ASSIGNMENT.search(other.body) for other in chain.branches):
        return False
    function = find_function_at(chain.source.text, "c", chain.start)
    return function is not None and any(
        re.compile(_RESULT_STORE % {b"name": name}).search(
            code, function.body_start - 1, chain.start
        )
        for name in _MUTABLE_POINTER.findall(code[function.start : function.body_start])
    )


def _is_nontrivial(branch: Branch | None) -> bool:
    """Return whether `branch` has a statement other than a hint or the return of a constant.

    A fall-through (None) is nontrivial, since the code after the chain runs.
    """
    if branch is None:
        return True
    return b";" in branch.body and not _TRIVIAL_BODY.fullmatch(branch.body)


def _is_entire_function_body(chain: Chain) -> bool:
    """Return whether only a prologue precedes `chain` in a kernel or a device function.

    A device function counts only if it stores to memory. Otherwise it may be a scheduling hint.
    """
    code = chain.source.code
    preceding_code = code[max(0, chain.start - _MAX_STUB_BYTES) : chain.start]
    signature, brace, prologue = preceding_code[preceding_code.rfind(b"}") + 1 :].rpartition(b"{")
    signature = signature[max(signature.rfind(b";"), signature.rfind(b"{")) + 1 :]
    if not brace or not all(map(_PROLOGUE_STATEMENT.fullmatch, prologue.split(b";"))):
        return False
    if _KERNEL_QUALIFIER.search(signature):
        return True
    if b"__device__" not in signature or prologue.strip():
        return False
    return bool(_MEMORY_STORE.search(code, chain.start, chain.end))


def find_enclosing_kernel(chain: Chain) -> str:
    """Return the name of the kernel that contains `chain`, or "" if there is none."""
    return _find_kernel_at(chain.source.code, chain.start)


def find_kernel_using_constant(chain: Chain, constant_name: str) -> str:
    """Return the name of the first kernel after `chain` that uses `constant_name`, or ""."""
    code = chain.source.code
    offsets = islice(
        iter_identifier_offsets(constant_name.encode(), code, chain.end, len(code)), _MAX_USE_COUNT
    )
    return next(filter(None, (_find_kernel_at(code, offset) for offset in offsets)), "")


def has_kernel_launch(file: SourceFile, kernel_name: str) -> bool:
    """Return whether `file` calls `kernel_name`, or passes it as an argument."""
    if not contains(file.buffer, name := kernel_name.encode()):
        return False  # the usual result, since every kernel is tried with every file
    offsets = iter_identifier_offsets(name, file.data, 0, len(file.data))
    return any(_CALL_OR_ARGUMENT.match(file.data, offset) for offset in offsets)


def _find_kernel_at(code: bytes, offset: int) -> str:
    start = max(code.rfind(qualifier, 0, offset) for qualifier in (b"__global__", b"__kernel"))
    kernel_code = code[start : offset + 1] if start >= 0 else b""
    function = find_function_at(kernel_code, "c", len(kernel_code) - 1)
    return function.name if function and not function.start else ""
