"""The real runtime, with faults that PoCL cannot produce. Workers import these by name."""

import fcntl
import os
import re
import time
from dataclasses import replace
from pathlib import Path

from tunefork.tuner.runtimes.opencl import OpenCLRuntime
from tunefork.tuner.runtimes.registry import LANGUAGES
from tunefork.tuner.runtimes.runtime import DriverError


def use_runtime(monkeypatch, name):
    """Make OpenCL problems run on the class of this name in this module."""
    language = replace(LANGUAGES["opencl"], runtime=f"{__name__}:{name}")
    monkeypatch.setitem(LANGUAGES, "opencl", language)


def parameter(program):
    found = re.search(r"#define P (\S+)", program.source)
    return float(found[1]) if found else None


class TracksParameter(OpenCLRuntime):
    """Remembers the P of each launch."""

    def load(self, program, binary):
        return super().load(program, binary), parameter(program)

    def compile(self, program):
        self.load = lambda program, binary: OpenCLRuntime.load(self, program, binary)
        try:
            return super().compile(program)
        finally:
            del self.load

    def bind(self, module, *rest):
        return super().bind(module[0], *rest), module[1]

    def launch(self, kernel):
        return super().launch(kernel[0]), kernel[1]

    def elapsed_ms(self, event):
        super().elapsed_ms(event[0])
        return self.reading(event[1])

    def reading(self, p):
        return 1.0


class StallingCompiler(TracksParameter):
    def compile(self, program):
        if parameter(program) == 1:
            time.sleep(600)
        return super().compile(program)


class PoisonedContext(TracksParameter):
    """After P=2 has run, every call fails, as on NVIDIA after a bad access."""

    poisoned = False

    def reading(self, p):
        self.poisoned |= p == 2
        self.refuse_if_poisoned()
        return 1.0

    def allocate(self, nbytes):
        self.refuse_if_poisoned()
        return super().allocate(nbytes)

    def refuse_if_poisoned(self):
        if self.poisoned:
            raise DriverError("OUT_OF_RESOURCES")


class DelayedDamage(TracksParameter):
    """P=0 seems fine, but whatever else this process runs afterwards brings it down."""

    damaged = False

    def reading(self, p):
        if self.damaged and p != 0:
            raise SystemExit(9)
        self.damaged |= p == 0
        return 1.0


class TimerReadsP(TracksParameter):
    def reading(self, p):
        return p


class SlowAtFirst(TracksParameter):
    """Takes P ms, but 30% more during its first 200 ms of work."""

    started = None

    def reading(self, p):
        self.started = self.started or time.monotonic()
        return p * (1.3 if time.monotonic() - self.started < 0.2 else 1)


class LuckyAtFirst(TracksParameter):
    """Takes P ms, but P=1.5 reads 0.5 until another configuration has run after it."""

    seen = luck_ended = False

    def reading(self, p):
        self.seen |= p == 1.5
        self.luck_ended |= self.seen and p != 1.5
        return 0.5 if self.seen and not self.luck_ended else p


class CountsFlushes(TracksParameter):
    """Reads 1 ms straight after a flush of the caches, and 0.5 ms otherwise."""

    flushes = 0

    def fill(self, memory, byte, nbytes):
        self.flushes += nbytes == self.cache_bytes
        super().fill(memory, byte, min(nbytes, 1 << 16))

    def reading(self, p):
        cold, self.flushes = self.flushes > 0, max(0, self.flushes - 1)
        return 1.0 if cold else 0.5


class LogsBuilds(OpenCLRuntime):
    """Hands over real binaries as a GPU's driver does, and writes down the P of each build."""

    def compile(self, program):
        if program.symbols != ("probe",):
            with Path(os.environ["BUILD_LOG"]).open("a") as log:
                print(parameter(program), file=log)
        return replace(super().compile(program), code=bytes(self.load(program, None).binaries[0]))


class EditsHeader(OpenCLRuntime):
    """As a user may, between the planning of a configuration and its build."""

    def compile(self, program):
        Path(os.environ["HEADER"]).write_text("#define TWO 3")
        return super().compile(program)


class ExclusiveProcess(OpenCLRuntime):
    """Only one process at a time gets a context. LATE names the kind of worker that comes last."""

    def __init__(self, device):
        time.sleep(2 * (os.environ["LATE"] in Path("/proc/self/fd/1").readlink().name))
        self.lock = Path(os.environ["LOCK"]).open("w")  # noqa: SIM115
        try:
            fcntl.flock(self.lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError:
            raise DriverError("Context failed: INVALID_DEVICE") from None
        super().__init__(device)


class UnknownCPU(OpenCLRuntime):
    def compile(self, program):
        raise DriverError("error: unknown target CPU 'generic'")


class SlowToOpen(OpenCLRuntime):
    """Takes a second to open, and writes down that and the name of each kernel that it launches."""

    def __init__(self, device):
        self.log("opening")
        time.sleep(1)
        super().__init__(device)
        self.log("opened")

    def launch(self, kernel):
        self.log(kernel[0].function_name)
        return super().launch(kernel)

    def log(self, event):
        with Path(os.environ["EVENTS"]).open("a") as log:
            print(event, file=log)
