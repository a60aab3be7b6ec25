"""Launching a configuration in this process, on buffers of exactly the arrays' sizes.

Oclgrind needs that: to it, the guard regions around the tuner's buffers are valid memory.

python tests/bare_launch.py FAMILY CHOICE PRECISION SEED
"""

import sys
from dataclasses import replace

import numpy as np

from benchmarks.verify_kernels import Case
from tunefork.kernels.catalogue import FAMILIES
from tunefork.tuner.measure.kernel_job import KernelJob
from tunefork.tuner.problem.arguments import Output, array_of
from tunefork.tuner.problem.verification import mismatch, poison_for, tolerances
from tunefork.tuner.runtimes.discovery import select
from tunefork.tuner.runtimes.opencl import OpenCLRuntime
from tunefork.tuner.runtimes.plan import BufferSlot, ScratchSlot

# Small, since Oclgrind interprets each instruction.
WHOLE_TILES = {
    "copy": {"m": 24, "n": 192},
    "transpose": {"m": 64, "n": 96},
    "gemm": {"m": 64, "n": 64, "k": 96},
}
ODD = [{"m": 37, "n": 67, "k": 43}, {"m": 19, "n": 72, "k": 40}]
LONG = {"axpy": {"n": 4099}, "dot": {"n": 20_011}}
LONG["matmul"] = {"m": 37, "n": 36, "k": 131}  # which is split along k


def launch(runtime, job, config):
    """What is wrong with the outputs."""
    memories = {}
    for number, buffer in enumerate(job.planner.buffers):
        array = array_of(buffer)
        array = poison_for(array, None) if isinstance(buffer, Output) else array
        memories[BufferSlot(number)] = runtime.allocate(array.nbytes)
        runtime.write(memories[BufferSlot(number)], np.ascontiguousarray(array))
    modules = {}
    for step in job.planner.plan(config):
        for slot in step.operands:
            if isinstance(slot, ScratchSlot) and slot not in memories:
                memories[slot] = runtime.allocate(slot.nbytes)
        if step.program not in modules:
            modules[step.program] = runtime.load(step.program, None)
        operands = [memories.get(operand, operand) for operand in step.operands]
        kernel = runtime.bind(modules[step.program], step, operands)
        runtime.elapsed_ms(runtime.launch(kernel))
    faults = []
    for number, output in job.outputs.items():
        expected = job.data.expected[output]
        actual = runtime.read(memories[BufferSlot(number)], expected.nbytes)
        limits = tolerances(expected, output.rtol, output.atol)
        actual = actual.view(expected.dtype).reshape(expected.shape)
        faults += filter(None, [mismatch(actual, expected, limits, None)])
    return faults


def small_problem(case, seed):
    sizes = (WHOLE_TILES | LONG).get(case.family, ODD[seed % len(ODD)])
    return case.problem({name: sizes[name] for name in FAMILIES[case.family].sizes})


def main(family, choice, precision, seed, *edit):
    """`edit` is a piece of the source and what to put in its place, to plant a fault."""
    problem, device = small_problem(Case(family, choice, precision), int(seed)), select()
    if edit:
        problem = replace(problem, source=[p.read_text().replace(*edit) for p in problem.source])
    job = KernelJob(problem, device)
    config = job.space[np.random.default_rng(int(seed)).integers(len(job.space))]
    print(device.name, config)
    if faults := launch(OpenCLRuntime(device), job, config):
        sys.exit("\n".join(faults))


if __name__ == "__main__":
    main(*sys.argv[1:])
