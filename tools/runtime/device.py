"""One simulated accelerator with its memory, used as a CUDA device is."""

import contextlib
import os
import time
import warnings
import weakref
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Self, overload

import numpy as np
from numpy.typing import NDArray

from weftcore.compiler import optimisations
from weftcore.compiler.backend.compiled import CompiledLayer
from weftcore.compiler.backend.program import Program
from weftcore.compiler.ir.graph import Graph
from weftcore.diagnosis.diagnosis import Diagnosis
from weftcore.diagnosis.memory_copy import loaded_memory
from weftcore.diagnosis.replay import diagnose
from weftcore.golden.machine import Traffic
from weftcore.golden.spec.arrays import host_array
from weftcore.golden.spec.checks import whole_number
from weftcore.golden.spec.config import Config
from weftcore.golden.spec.errors import Error
from weftcore.golden.spec.launch import LaunchArguments
from weftcore.golden.spec.limits import Limits
from weftcore.runtime.backends import GoldenBackend, RtlBackend, check_waves, choose_backend
from weftcore.runtime.buffer import Buffer
from weftcore.runtime.energy import EnergyModel
from weftcore.runtime.estimate import EstimatedRun, estimate_run
from weftcore.runtime.executable import Executable
from weftcore.runtime.joined_runs import joined_estimate
from weftcore.runtime.memory import DeviceMemory
from weftcore.runtime.memory_calls import MemoryCalls
from weftcore.runtime.model import CompiledModel
from weftcore.runtime.operators import Array, Operators
from weftcore.runtime.run import Run, record_run
from weftcore.runtime.sources import Source, import_source, plan_with_host
from weftcore.runtime.split_model import RunPart, SplitModel
from weftcore.runtime.stream import Stream
from weftcore.runtime.tensor import Tensor
from weftcore.sim.analyser import Analyser, Launch
from weftcore.sim.driver import Measurement
from weftcore.sim.energy_table import EnergyTable
from weftcore.sim.injection import Injection
from weftcore.sim.memory_model import MemoryModel
from weftcore.sim.ring import place_ring

if TYPE_CHECKING:
    from weftcore.frontend.boundary import ImportedModel
    from weftcore.frontend.decoder import Decoder, Settings
    from weftcore.frontend.host.plan import Plan
    from weftcore.runtime.generation import CompiledDecoder, Generation


class Device(MemoryCalls, Operators):
    """`config` is a `Config`, a preset's name or a TOML file.

    `backend` is "compiled" (the RTL in Verilator), "python" (the RTL in Amaranth's simulator) or
    "golden" (the machine model). The default is the first, or the second where Verilator is
    missing. `ring_slots` is the size of the command ring, a power of two. `host_pace` is the
    cycles that the host takes to produce one command. `waves` names a .vcd or .fst file for the
    signals of all runs, which is complete after `close`. `limits` confines programs in memory and
    in time. `without` names optimisations that the compiler is not to use. `energy` is an
    `EnergyTable` or its TOML file, in place of the built-in one.

    Use a device from one thread at a time.
    """

    def __init__(
        self,
        config: Config | str | os.PathLike[str] = "int8",
        backend: str | None = None,
        memory: MemoryModel = MemoryModel(),  # noqa: B008 (it is frozen)
        *,
        ring_slots: int | None = None,
        host_pace: int = 0,
        limits: Limits = Limits(),
        waves: str | os.PathLike[str] | None = None,
        without: Iterable[str] = (),
        energy: EnergyTable | str | os.PathLike[str] | None = None,
    ) -> None:
        if not isinstance(memory, MemoryModel):
            raise Error(f"memory must be a MemoryModel, not {memory!r}; see MemoryModel.dram")
        if not isinstance(limits, Limits):
            raise Error(f"limits must be a Limits, not {limits!r}")
        self.config = Config.resolve(config)
        self.backend = choose_backend(backend)
        self.memory, self._limits = memory, limits
        self._energy = EnergyModel(EnergyTable.resolve(energy), self.config, memory)
        self._optimisations = optimisations.enabled(without)
        self._ring = place_ring(memory, limits.window, ring_slots, host_pace)
        waves_path = check_waves(waves, self.backend)
        self._memory = DeviceMemory(
            memory.allocate(), limits.window.start, self._ring.address, memory.timing
        )
        self._buffers = set()
        self._stream = Stream()
        self._last_run: Run | None = None
        self._last_launch: tuple[Launch, Sequence[CompiledLayer]] | None = None
        self._backend: GoldenBackend | RtlBackend
        if self.backend == "golden":
            self._backend = GoldenBackend(self.config, self._memory.contents, limits)
        else:
            is_fallback = backend is None and self.backend == "python"
            contents = self._memory.contents
            self._backend = self._rtl_backend(contents, is_fallback=is_fallback, waves=waves_path)
        self._shut_down = weakref.finalize(self, _shut_down, self._stream, self._backend)

    @property
    def last_run(self) -> Run | None:
        """The record of the latest program, once all launches have finished. None if it failed."""
        self.synchronize()
        return self._last_run

    def launch(self, program: Program, *, bases: Sequence[int] = (), count: int = 0) -> None:
        """Start a program behind those before it, and return. `synchronize` reports its fault.

        `bases` are the base registers, from the first on, and `count` is the dynamic count, for
        the program's `scope` blocks. What is left out is 0.
        """
        arguments = LaunchArguments(bases=bases, count=count)
        if not isinstance(program, Program):
            raise Error(f"launch takes a Program, not {type(program).__name__}")
        if program.config.identity != self.config.identity:
            raise Error(
                f"the program was built for {program.config} (identity "
                f"{program.config.identity:#010x}), and this device is {self.config} "
                f"(identity {self.config.identity:#010x})"
            )
        for operand in program._operands:
            if isinstance(operand, Buffer | Tensor):
                self._own_view(operand, f"the program's operand {operand!r}")
        snapshot = program.snapshot()
        self._prepare(snapshot)
        self._stream.submit(lambda: self._run(snapshot, arguments))

    def synchronize(self) -> None:
        """Wait for all launches. If one failed, raise its error; those behind it did not run."""
        self._stream.synchronize()

    def diagnose(self) -> Diagnosis:
        """Find where the RTL first differs from the machine model in the latest program.

        Call it after a wrong result, a fault or a hang. It simulates the program again, on a copy
        of the memory as it is now, and writes a waveform to the folder for temporary files.
        """
        self.synchronize()
        if self.backend == "golden":
            raise Error("the golden backend is the machine model: diagnose an RTL backend")
        if self._last_launch is None:
            raise Error("the device has run no program to diagnose")
        return self._diagnose(*self._last_launch)

    @contextlib.contextmanager
    def inject_errors(
        self, address: int, bits: int | Iterable[int], *, column: int | None = None, core: int = 0
    ) -> Iterator[None]:
        """Within the block, one 32-bit word is stored with these bits wrong whenever it is written.

        It is the scratchpad's word that holds the byte `address`; or, with a `column`, a sum in
        the accumulator row `address`. Each `core` has its own. Bits 32 to 38 are the check bits.
        """
        injection = Injection.checked(self.config, address, bits, column, core)
        backend = self._backend
        if not isinstance(backend, RtlBackend):
            raise Error("the golden backend has no check bits: inject errors on an RTL backend")
        self.synchronize()
        before, backend.injection = backend.injection, injection
        try:
            yield
            self.synchronize()
        finally:
            backend.injection = before

    @overload
    def compile(
        self,
        model: "Source",
        inputs: Mapping[str, Any],
        precision: str | None = None,
        *,
        weights: str | None = None,
        match_gpu: bool = False,
    ) -> CompiledModel: ...

    @overload
    def compile(
        self,
        model: "Source",
        inputs: Mapping[str, Any],
        precision: str | None = None,
        *,
        on_host: bool,
        weights: str | None = None,
        match_gpu: bool = False,
    ) -> CompiledModel | SplitModel: ...

    def compile(
        self,
        model: "Source",
        inputs: Mapping[str, Any],
        precision: str | None = None,
        *,
        on_host: bool = False,
        weights: str | None = None,
        match_gpu: bool = False,
    ) -> CompiledModel | SplitModel:
        """Compile a model for inputs of these shapes and types, and upload its weights.

        `model` is an ONNX file or an `onnx.ModelProto`; or a `torch.nn.Module`, an
        `ExportedProgram` or its .pt2 file, whose `inputs` are the arguments of `forward` by name.
        `precision` is "fp16", "bf16" or "tf32": the format in which floats enter the matrix engine.
        By default it is the model's own type, with TF32 for float32. "e4m3", "mxfp8", "mxfp4" and
        "nvfp4" quantize the weights on the host, and the activations that meet them on the device.
        With `on_host`, the nodes that this device cannot run are left to ONNX Runtime.
        `weights` is "int4" or "int8": the format to which the matrices of floats are quantized.
        `match_gpu` gives a module the bits of eager PyTorch on an H100, or refuses it.
        """
        job = model, inputs, precision, self.config, self.memory.size, weights
        if on_host:
            return self._place_plan(plan_with_host(*job, match_gpu=match_gpu))
        return self._place_model(import_source(*job, match_gpu=match_gpu))

    def estimate(
        self,
        model: "CompiledModel | SplitModel | Source",
        inputs: Mapping[str, Any] | None = None,
        precision: str | None = None,
        **options: Any,
    ) -> EstimatedRun:
        """The cycles, bytes, stalls and energy of a model's run, without simulation.

        A model that is not compiled yet needs `inputs`, and takes the other arguments of `compile`.
        """
        if not isinstance(model, CompiledModel | SplitModel) and inputs is not None:
            model = self.compile(model, inputs, precision, **options)
        elif precision is not None or options:
            raise Error("estimate takes the arguments of compile only for a model that it compiles")
        if isinstance(model, SplitModel):
            return joined_estimate(self.config, [self.estimate(part) for part in model.parts])
        if not isinstance(model, CompiledModel):
            raise Error(
                f"estimate takes a model from compile, not {type(model).__name__}, "
                "unless it is given the inputs too"
            )
        return estimate_run(model.compiled, self.memory, self._ring, self._energy)

    def run(
        self,
        model: "CompiledModel | SplitModel | Source",
        inputs: Mapping[str, Any],
        precision: str | None = None,
        *,
        on_host: bool = False,
        weights: str | None = None,
        match_gpu: bool = False,
    ) -> dict[str, NDArray[Any]]:
        """Run a model, compiled or not. The result is keyed by the model's output names.

        The options are as for `compile`. A compiled model keeps those that it was given.
        An output that holds an infinity or a NaN gives a `RuntimeWarning`.
        """
        if not isinstance(model, CompiledModel | SplitModel):
            model = self.compile(
                model, inputs, precision, on_host=on_host, match_gpu=match_gpu, weights=weights
            )
        elif weights is not None:
            raise Error(f"the model is compiled already: give weights={weights!r} to compile")
        elif match_gpu and not (isinstance(model, CompiledModel) and model.imported.match_gpu):
            raise Error("the model is compiled already: give match_gpu=True to compile")
        elif precision is not None and str(precision).lower() != model.precision:
            raise Error(f"the model was compiled for {model.precision}, not for {precision!r}")
        if model._memory is not self._memory:
            raise Error("the model was compiled on another device, where its weights are")
        if isinstance(model, SplitModel):
            outputs = self._run_split(model, inputs, self._run_model)
        else:
            outputs = self._run_model(model, inputs)
        for name, array in outputs.items():
            if count := array.size - np.count_nonzero(np.isfinite(array)):
                message = f"the output {name!r} is infinite or NaN in {count:,} of {array.size:,}"
                warnings.warn(f"{message} elements", RuntimeWarning, stacklevel=2)
        return outputs

    def generate(
        self,
        model: Any,
        prompt_ids: Any,
        max_new_tokens: int = 16,
        context: int = 2048,
        weights: str | None = None,
        match_gpu: bool = False,
        *,
        precision: str | None = None,
    ) -> "Generation":
        """Continue a row of token ids, each time with the token of the greatest logit.

        `model` is a causal language model of transformers, its step as an `ExportedProgram`, or an
        ONNX decoder with past and present: a ModelProto, a file, or a folder with one.
        Its KV cache stays on the device, and holds `context` tokens, at most the model's own.
        `weights` is "int4" or "int8", to which its matrices are quantized.
        `match_gpu` gives the bits of eager PyTorch on the GPU.
        `precision` is "fp16" or "bf16", for the cache and the matrix engine. By default it is the
        model's own type, with FP16 for float32. "e4m3", "mxfp8", "mxfp4" and "nvfp4" are for the
        products with weights alone. The end of a text does not stop the generation.
        """
        from weftcore.frontend.decoder import Settings
        from weftcore.frontend.pretrained import decoder_of
        from weftcore.runtime.generation import Generation

        count, decoder = whole_number("max_new_tokens", max_new_tokens, 1), decoder_of(model)
        settings = Settings.of(decoder, self.config, context, weights, match_gpu, precision)
        ids = decoder.checked_prompt(prompt_ids, count, settings.context)
        compiled = self._place_decoder(decoder, settings, len(ids), has_steps=count > 1)

        def run(model: CompiledModel, inputs: dict[str, Any]) -> tuple[dict[str, Any], Run]:
            outputs = self._run_model(model, inputs)
            assert self._last_run is not None
            return outputs, self._last_run

        tokens, logits, runs = zip(*compiled.generate(ids, count, run), strict=True)
        return Generation(list(tokens), np.stack(logits), list(runs))

    def close(self) -> None:
        """Wait for all launches, finish the waveform file and release the simulator."""
        try:
            self.synchronize()
        finally:
            self._shut_down()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error_type: object, *_: object) -> None:
        if error_type is None:
            self.close()
        else:
            self._shut_down()

    def __repr__(self) -> str:
        return f"Device({str(self.config)!r}, backend={self.backend!r})"

    def _rtl_backend(self, contents: NDArray[np.uint8], **options: Any) -> RtlBackend:
        return RtlBackend(
            name=self.backend,
            config=self.config,
            memory=self.memory,
            contents=contents,
            ring=self._ring,
            checkpoint=self._stream.checkpoint,
            limits=self._limits,
            **options,
        )

    def _diagnose(self, launch: Launch, layers: Sequence[CompiledLayer]) -> Diagnosis:
        def repeat(analyser: Analyser) -> None:
            backend = self._rtl_backend(loaded_memory(launch), analyser=analyser)
            with contextlib.closing(backend):
                backend.prepare(launch.words)
                backend.run(launch.words, launch.arguments)

        return diagnose(self.config, repeat, layers, is_one_program=True)

    def _place_model(self, imported: "ImportedModel") -> CompiledModel:
        self.synchronize()
        return CompiledModel(imported, self.config, self._memory, self._optimisations)

    def _place_decoder(
        self, decoder: "Decoder", settings: "Settings", tokens: int, has_steps: bool
    ) -> "CompiledDecoder":
        from weftcore.runtime.generation import CompiledDecoder

        if decoder.is_one_step:
            tokens, has_steps = 0, True
        prompt = decoder.import_prompt(tokens, settings) if tokens else None
        step = decoder.import_step(settings) if has_steps else None
        self.synchronize()
        return CompiledDecoder(prompt, step, self.config, self._memory, self._optimisations)

    def _place_plan(self, plan: "Plan") -> SplitModel:
        self.synchronize()
        return SplitModel(plan, self.config, self._memory, self._optimisations)

    def _run_split(
        self, model: SplitModel, inputs: Mapping[str, Any], run_part: RunPart
    ) -> dict[str, NDArray[Any]]:
        self.synchronize()
        runs: list[Run] = []

        def run_and_record(part: CompiledModel, own: dict[str, Any]) -> dict[str, NDArray[Any]]:
            outputs = run_part(part, own)
            runs.append(self._take_last_run())
            return outputs

        self._last_run = None
        outputs = model._run(inputs, run_and_record)
        if not runs:
            # All nodes were the host's, and the device's record is that of no command.
            self.launch(Program(self.config))
            runs.append(self._take_last_run())
        self._last_run = model._record(runs)
        return outputs

    def _take_last_run(self) -> Run:
        """A part's record must not stay, and pass for its model's if a later step fails."""
        run, self._last_run = self.last_run, None
        assert run is not None
        return run

    def _run_model(
        self, model: CompiledModel, inputs: Mapping[str, Any]
    ) -> dict[str, NDArray[Any]]:
        self.synchronize()
        return self._run_written(model, model._write_inputs(inputs))

    def _run_written(
        self, model: CompiledModel, prepared: dict[str, NDArray[Any]]
    ) -> dict[str, NDArray[Any]]:
        self._run_executable(model._executable, model.imported.host_work)
        return model._read_outputs(prepared)

    def _execute(self, graph: Graph, operands: dict[str, Array]) -> Array:
        self.synchronize()
        with contextlib.ExitStack() as temporaries:
            views, host_work = {}, []
            for name, operand in operands.items():
                if not isinstance(operand, Tensor):
                    array = host_array(name, operand)
                    if self._memory.is_too_sparse(array):
                        array = array.copy()
                        host_work.append(f"packed {name}, whose strides span too much memory")
                    operand = self._upload(array)
                    temporaries.callback(lambda block=operand._block: block.release())
                views[name] = self._own_view(operand, name)
            executable = Executable(graph, self.config, self._memory, views, self._optimisations)
            temporaries.callback(executable.release)
            self._run_executable(executable, host_work)

            (output,) = graph.outputs
            tensors = [operand for operand in operands.values() if isinstance(operand, Tensor)]
            if not tensors:
                return executable.read(output)
            view = executable.compiled.views[output]
            blocks = [*executable.blocks, *(tensor._block for tensor in tensors)]
            home = next(block for block in blocks if block.holds(view))
            executable.blocks = [block for block in executable.blocks if block is not home]
            return Tensor(self, home, view)

    def _run_executable(self, executable: Executable, host_work: Sequence[str]) -> None:
        compiled = executable.compiled
        program = compiled.program_for(executable.read)
        self._prepare(program)
        arguments = compiled.arguments_for(executable.read)
        layers = compiled.layers_at(arguments.count)
        self._run(program, arguments, layers, [*host_work, *compiled.host_work])

    def _prepare(self, program: Program) -> None:
        if not self._shut_down.alive:
            raise Error("the device is closed")
        self._backend.prepare(program.words)

    def _run(
        self,
        program: Program,
        arguments: LaunchArguments,
        layers: Sequence[CompiledLayer] = (),
        host_work: Sequence[str] = (),
    ) -> None:
        self._last_run = None
        launch = Launch(program.words, self._memory.contents, arguments, self._limits)
        self._last_launch = launch, layers
        start = time.perf_counter()
        outcome = self._simulate(program, arguments)
        self._last_run = record_run(
            program,
            layers,
            host_work,
            outcome,
            arguments,
            backend=self.backend,
            memory=self.memory,
            host_pace=self._ring.pace,
            seconds=time.perf_counter() - start,
            energy=self._energy,
        )

    def _simulate(self, program: Program, arguments: LaunchArguments) -> Measurement | Traffic:
        return self._backend.run(program.words, arguments)


def _shut_down(stream: Stream, backend: GoldenBackend | RtlBackend) -> None:
    stream.cancel()
    backend.close()
