"""A Numba compiler pipeline for helpers: the compiled functions that only kernels call.

Numba optimises every function and turns it into machine code, and then does both again inside each caller. Python never
calls a helper, so here a helper stays as LLVM instructions, and is optimised only as part of a kernel. Like `cache.py`,
this uses Numba's private names.
"""

from copy import copy
from typing import Any

from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler


class _HelperLibrary(JITCodeLibrary):
    """Holds a helper's LLVM instructions, for kernels to link in. It makes no machine code."""

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True

    def get_pointer_to_function(self, name: str) -> int:
        self._ensure_finalized()
        return 0


class HelperCompiler(Compiler):
    """Numba's usual pipeline, but its result is never optimised or made into machine code on its own."""

    def compile_extra(self, function: Any) -> Any:
        codegen = copy(self.state.targetctx.codegen())
        codegen.set_env = lambda name, environment: None  # there is no machine code to store it in
        self.state.library = _HelperLibrary(codegen, function.__qualname__)
        return super().compile_extra(function)
