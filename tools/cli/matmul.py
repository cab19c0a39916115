"""Multiply two matrices on the RTL.

The operands are int8, uint8, float16, float32 (read as TF32) or float64, with numpy's rules for
shapes; --format gives int4, bf16 and FP8 too. The result is checked, bit for bit, against the
golden model.

  weftcore matmul a.npy b.npy -o d.npy
  weftcore matmul a.csv b.safetensors --format fp16 -o d.csv
"""

import argparse

from weftcore.cli.options import add_simulation
from weftcore.golden.spec.errors import DeviceFault, Error


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("a", metavar="A.npy", help="the left operand")
    parser.add_argument("b", metavar="B.npy", help="the right operand")
    parser.add_argument("-o", "--output", metavar="D.npy", help="the result")
    parser.add_argument(
        "--format",
        metavar="NAME[,NAME]",
        help="convert both operands, or each, to int8, fp16 or the like (default for CSV: int8)",
    )
    add_simulation(parser)


def run(arguments: argparse.Namespace) -> int:
    import numpy as np

    from weftcore import golden
    from weftcore.cli.conversions import as_operands
    from weftcore.cli.pages import Subject
    from weftcore.cli.simulation import Simulation
    from weftcore.compiler.backend.program import Program
    from weftcore.compiler.ir.needs import smallest_config
    from weftcore.golden.spec.formats import operand_format
    from weftcore.reports.errors import LayerErrors, relative_error
    from weftcore.runtime.comparison import compare
    from weftcore.runtime.model_device import ModelDevice
    from weftcore.runtime.run import checked_record
    from weftcore.studies.data_set.arrays import file_bytes, only_array, read_arrays

    paths = [arguments.a, arguments.b]
    simulation = Simulation(arguments, paths)
    files = [(path, only_array(path, read_arrays(path))) for path in paths]
    for path, operand in files:
        if operand.size == 0:
            raise Error(f"{path}: the array is empty, with the shape {operand.shape}")
    a, b = as_operands(files, arguments.format, simulation.config)
    job = f"{a.dtype} {a.shape} @ {b.dtype} {b.shape}"
    try:
        fitting = smallest_config([operand_format(a.dtype, "a").family])
        with simulation.open(fitting) as device:
            expected = golden.matmul(a, b, gpu=device.config.gpu if a.dtype.kind == "f" else None)
            simulation.announce(job)
            result = {"d": np.asarray(device.matmul(a, b))}
    except DeviceFault:
        raise
    except Error as error:
        raise Error(f"a = {arguments.a}, b = {arguments.b}: {error}") from error
    output = file_bytes(arguments.output, result, ".npy")

    def program(other: ModelDevice) -> Program:
        other.matmul(a, b)
        return other.finished_run.program

    def errors() -> LayerErrors:
        with np.errstate(all="ignore"):
            error = relative_error(result["d"], a.astype(np.float64) @ b.astype(np.float64))
        return LayerErrors("The baseline is numpy's product in float64.", {last: error})

    run = device.finished_run
    last = len(run.layers) - 1
    subject = Subject(job, run.schedule, program, errors)
    record = checked_record(run, compare(result, {"d": np.asarray(expected)}))
    status = simulation.finish(record, subject, output)
    if arguments.output is None:
        print(f"\n{np.array2string(result['d'], threshold=64)}")
    return status
