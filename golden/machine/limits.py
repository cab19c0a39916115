"""The window and the command time-out."""

import math

from weftcore.golden.machine.transfer import memory_runs
from weftcore.golden.spec.commands import LUT_ENTRIES, Command, Load, LutSetup, Transfer
from weftcore.golden.spec.config import Config
from weftcore.golden.spec.errors import DeviceFault, Fault


def check_window(command: Command, config: Config, window: range) -> None:
    is_fill = isinstance(command, Load) and command.fill
    if isinstance(command, Transfer) and not is_fill and len(window) < 1 << config.address_bits:
        low, high = memory_runs(command).bounds
        if low < window.start or high > window.stop:
            raise DeviceFault(Fault.OUTSIDE_WINDOW)


def is_too_long(command: Command, config: Config, timeout: int) -> bool:
    """The model has no clock: this is whether the time-out passes even at one step per cycle."""
    if not timeout:
        return False
    steps = (
        LUT_ENTRIES if isinstance(command, LutSetup) else math.prod(getattr(command, "counts", ()))
    )
    if isinstance(command, Transfer):
        steps *= -(-command.length // config.bus_bytes)
    return timeout < steps
