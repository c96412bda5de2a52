"""Compile a kernel and all its callees as one LLVM module. All use of numba's compiler is here.

By default, numba gives every function a Python wrapper, optimises it and generates its machine
code, and then optimises it again within each caller. Here a function is only lowered to LLVM IR.
The other stages run once per entry point: a kernel that is called from Python, or is lazy.
The same holds for the functions with which numba implements `np.zeros`, `max` and the like.
"""

import copy
import gc
import inspect
from collections.abc import Callable
from functools import partial
from pkgutil import resolve_name
from typing import Any

import llvmlite.binding as llvm
import numba
from numba.core import cgutils, compiler, config, target_extension, types
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler_machinery import PassManager
from numba.core.environment import Environment, lookup_environment
from numba.core.extending import type_callable
from numba.core.imputils import impl_ret_borrowed, lower_builtin
from numba.core.registry import CPUDispatcher
from numba.core.typed_passes import NopythonRewrites
from numba.core.typing.templates import AbstractTemplate
from numba.core.untyped_passes import InlineClosureLikes
from numba.np.arrayobj import populate_array

from influence.progress import track_phase

_RETURN_TYPES = {None: types.none, bool: types.boolean, int: types.int64, float: types.float64}


class _UnoptimisedLibrary(JITCodeLibrary):
    def _optimize_functions(self, module: Any) -> None:
        module.data_layout = self._codegen._data_layout


class _LoweredLibrary(_UnoptimisedLibrary):
    """The IR of one function, which is linked with its callees' only on request."""

    def finalize(self) -> None:
        self._finalized = True

    def _get_module_for_linking(self) -> Any:
        libraries: list[Any] = [self]
        for library in libraries:
            if isinstance(library, _LoweredLibrary):
                libraries += [
                    c for c in dict.fromkeys(library._linking_libraries) if c not in libraries
                ]
        module = self._final_module.clone()
        for library in libraries[1:]:
            if isinstance(library, _LoweredLibrary):
                module.link_in(library._final_module, preserve=True)
        # numba's own functions come last, because LLVM omits those that are not yet referenced.
        for library in libraries:
            if not isinstance(library, _LoweredLibrary):
                module.link_in(library._get_module_for_linking(), preserve=True)
                self._reload_init.update(library._reload_init)
        for function in module.functions:
            if not function.is_declaration and function.linkage == llvm.Linkage.external:
                function.linkage = "linkonce_odr"
        return module


class _EntryLibrary(_UnoptimisedLibrary):
    """The machine code of the function whose symbol is `name`, with its Python wrapper."""

    def __init__(self, codegen: Any, name: str, *, vectorize: bool) -> None:
        super().__init__(codegen, name)
        self._vectorize = vectorize

    def _optimize_final_module(self) -> None:
        module = self._final_module
        for function in module.functions:
            if function.name == self.name:
                function.linkage = "external"
            elif function.linkage == llvm.Linkage.linkonce_odr:
                function.linkage = "internal"
        # Reference counting prevents vectorisation, so it is pruned before the main passes.
        passes = llvm.create_new_module_pass_manager()
        passes.add_sroa_pass()
        passes.add_simplify_cfg_pass()
        passes.add_instruction_combine_pass()
        passes.add_simplify_cfg_pass()
        passes.add_refprune_pass()
        passes.run(module, self._codegen._pass_builder())
        options = llvm.create_pipeline_tuning_options(speed_level=int(config.OPT))  # type: ignore[attr-defined]
        options.loop_vectorization = options.loop_unrolling = self._vectorize
        options.slp_vectorization = False
        builder = llvm.create_pass_builder(self._codegen._tm, options)
        passes = builder.getModulePassManager()
        passes.add_refprune_pass()
        passes.run(module, builder)
        # Under its old name, the JIT would offer a function to other modules, with address 0.
        # Pruning finds NRT_incref and NRT_decref by name, so they are renamed only now.
        for function in module.functions:
            if function.linkage == llvm.Linkage.internal:
                function.name += ".internal"


class _UntracedPassManager(PassManager):
    """Omits numba's trace event for each pass, which formats all argument types and flags."""

    def _runPass(self, index: int, compiler_pass: Any, state: Any) -> None:
        compiler_pass.analysis = self._analysis
        compiler_pass.run_initialization(state)
        compiler_pass.run_pass(state)
        compiler_pass.run_finalizer(state)


class _KernelTarget(target_extension.CPU):
    """The CPU, with `_lower_overload` as the compiler of numba's `@overload` implementations."""


class _LoweringPipeline(compiler.Compiler):
    def compile_extra(self, function: Any) -> Any:
        flags, context = self.state.flags, self.state.targetctx  # both are this function's copies
        flags.no_compile = flags.no_cpython_wrapper = flags.no_cfunc_wrapper = True
        context.target, context._internal_codegen = _KernelTarget, copy.copy(context.codegen())
        context.codegen()._library_class = _LoweredLibrary
        with target_extension.target_override(__name__):
            return super().compile_extra(function)

    def define_pipelines(self) -> list[Any]:
        # These two passes analyse the whole function even if they have nothing to change.
        omitted: list[Any] = []
        if not self.state.flags.nrt:
            omitted.append(NopythonRewrites)  # it fuses array expressions, which allocate
            if not any(map(inspect.iscode, self.state.func_id.code.co_consts)):
                omitted.append(InlineClosureLikes)
        (default,) = super().define_pipelines()
        manager = _UntracedPassManager(default.pipeline_name)
        manager.passes = [entry for entry in default.passes if entry[0] not in omitted]
        manager.finalize()
        return [manager]


class _LoweringDispatcher(CPUDispatcher):
    """The function as other kernels see it. It has no machine code."""

    def add_overload(self, result: Any) -> None:
        key = object()  # numba identifies a callee by its entry point
        self.targetctx.insert_user_function(key, result.fndesc, [result.library])
        self.overloads[tuple(result.signature.args)] = result._replace(entry_point=key)


def _lower_overload(function: Any, **options: Any) -> _LoweringDispatcher:
    default = numba.jit(**options)(function)
    return _LoweringDispatcher(function, default.locals, default.targetoptions, _LoweringPipeline)


target_extension.target_registry[__name__] = _KernelTarget
target_extension.dispatcher_registry[_KernelTarget] = CPUDispatcher
target_extension.jit_registry[_KernelTarget] = lambda **options: partial(_lower_overload, **options)


class KernelDispatcher(CPUDispatcher):
    """The function as Python sees it."""

    _cache: Any
    _compiler: Any
    _lowering: Any

    def __init__(self, function: Any, local_types: Any, options: dict[str, Any]) -> None:
        super().__init__(function, local_types, options)
        numba_options = {key: options[key] for key in options.keys() - {"lazy", "vectorize"}}
        self._lowering = _LoweringDispatcher(
            function, local_types, numba_options, _LoweringPipeline
        )
        self._callee_type = _define_lazy_call(function) if options["lazy"] else self._lowering._type
        self._compiler.compile = self._compile_entry_point

    @property
    def _numba_type_(self) -> Any:
        return self._callee_type

    @track_phase("Compiling")
    def _compile_entry_point(self, argument_types: Any, return_type: Any) -> Any:
        was_collecting = gc.isenabled()
        gc.disable()  # the compiler allocates millions of objects
        try:
            self._lowering.compile(return_type(*argument_types) if return_type else argument_types)
        finally:
            if was_collecting:
                gc.enable()
        lowered = self._lowering.overloads[tuple(argument_types)]
        # The wrapper adds constants to its environment, so it cannot share the function's: a
        # caller's cache may hold an earlier copy of that one, which numba would find by name.
        context, descriptor = lowered.target_context, copy.copy(lowered.fndesc)
        descriptor.env_name += "_wrapper"
        environment = Environment.from_fndesc(descriptor)
        library = _EntryLibrary(
            context.codegen(), descriptor.llvm_func_name, vectorize=self.targetoptions["vectorize"]
        )
        library.enable_object_caching()
        library.add_linking_library(lowered.library)
        with context.push_code_library(library):
            context.create_cpython_wrapper(
                library,
                descriptor,
                environment,
                lowered.call_helper,
                self.targetoptions["nogil"],
            )
        entry_point = context.get_executable(library, descriptor, environment)
        for variable in library._final_module.global_variables:
            if linked := lookup_environment(variable.name):  # a callee's Python objects
                library.codegen.set_env(variable.name, linked)
        context.insert_user_function(entry_point, descriptor, [library])
        reload_init = [*lowered.library._reload_init]
        return lowered._replace(
            entry_point=entry_point,
            library=library,
            fndesc=descriptor,
            environment=environment,
            reload_init=reload_init,
            metadata={},
        )


def _compile_lazy_kernel(name: str, signature: Any) -> int:
    """Compile the kernel `name`, or load it from the cache, and return its address."""
    dispatcher = resolve_name(name)
    dispatcher.compile(signature.args)
    result = dispatcher.overloads[signature.args]
    if types.unliteral(result.signature.return_type) != signature.return_type:
        raise TypeError(
            f"{name} returns {result.signature.return_type}, but its annotation declares "
            f"{signature.return_type}."
        )
    return result.library.get_pointer_to_function(result.fndesc.llvm_func_name)


def _define_lazy_call(function: Callable[..., Any]) -> Any:
    """Return a numba function type whose calls obtain the kernel's address on first execution."""
    name = f"{function.__module__}:{function.__qualname__}"
    return_type = _RETURN_TYPES[function.__annotations__["return"]]

    class Template(AbstractTemplate):
        key = function

        def generic(self, argument_types: Any, keyword_types: Any) -> Any:
            return None if keyword_types else return_type(*map(types.unliteral, argument_types))

    @lower_builtin(function, types.VarArg(types.Any))
    def lower_call(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        address = _emit_address_lookup(
            context, builder, partial(_compile_lazy_kernel, name, signature)
        )
        convention = context.call_conv
        pointer_type = convention.get_function_type(return_type, signature.args).as_pointer()
        status, result = convention.call_function(
            builder, builder.bitcast(address, pointer_type), return_type, signature.args, arguments
        )
        with cgutils.if_unlikely(builder, status.is_error):
            convention.return_status_propagate(builder, status)
        return result

    return types.Function(Template)


def _emit_address_lookup(context: Any, builder: Any, get_address: Callable[[], int]) -> Any:
    """Emit IR that calls `get_address` in Python once, and stores the result for later calls."""
    module = builder.module
    variable = cgutils.add_global_variable(module, cgutils.voidptr_t, "lazy_kernel_address")
    variable.linkage, variable.initializer = "internal", cgutils.voidptr_t(None)
    with cgutils.if_unlikely(builder, cgutils.is_null(builder, builder.load(variable))):
        python = context.get_python_api(builder)
        gil_state = python.gil_ensure()
        callback = python.unserialize(python.serialize_object(get_address))
        address = python.call_function_objargs(callback, [])
        python.decref(callback)
        with cgutils.if_unlikely(builder, cgutils.is_null(builder, address)):
            python.gil_release(gil_state)
            context.call_conv.return_exc(builder)
        builder.store(python.long_as_voidptr(address), variable)
        python.decref(address)
        python.gil_release(gil_state)
    return builder.load(variable)


def view_as_matrix(vector: Any, width: int) -> Any:
    """Reshape a contiguous vector to `width` columns. numba's `reshape` is slow to compile."""
    return vector.reshape(-1, width)


@type_callable(view_as_matrix)
def _type_matrix_view(_: Any) -> Any:
    def get_return_type(vector: Any, width: Any) -> Any:
        return vector.copy(ndim=2) if (vector.ndim, vector.layout) == (1, "C") else None

    return get_return_type


@lower_builtin(view_as_matrix, types.Array, types.intp)
def _lower_matrix_view(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    vector = context.make_array(signature.args[0])(context, builder, arguments[0])
    width = arguments[1]
    matrix = context.make_array(signature.return_type)(context, builder)
    shape = builder.udiv(vector.nitems, width), width
    strides = builder.mul(width, vector.itemsize), vector.itemsize
    populate_array(matrix, vector.data, shape, strides, vector.itemsize, vector.meminfo)
    return impl_ret_borrowed(context, builder, signature.return_type, matrix._getvalue())
