"""The keys that fit the AXI ports to a chip. The C driver's tests run a model above 4 GiB."""

import numpy as np
import pytest

import weftcore as wc
from support.configs import TINY, WIDE_AXI
from weftcore.golden.spec.commands import Load, Scope, Store
from weftcore.golden.spec.errors import DeviceFault, Fault


@pytest.mark.parametrize(
    "backend", ["golden", pytest.param("compiled", marks=pytest.mark.thorough)]
)
def test_a_negative_base_counts_down_and_no_sum_wraps_at_4_gib(backend):
    device = wc.Device(WIDE_AXI, backend)
    source, target, found = device.malloc(8), device.malloc(8), np.zeros(8, np.int8)
    device.memcpy(source, np.arange(8, dtype=np.int8))
    far = 0xF000_0000
    commands = [
        Scope(base=1),
        Load(memory=far + source.address, length=8, signal=1 << Store.queue),
        Store(memory=far + target.address, length=8, wait=1 << Load.queue),
    ]
    program = wc.Program.from_commands(WIDE_AXI, commands)
    device.launch(program, bases=(0, -far))
    device.memcpy(found, target)
    assert found.tolist() == list(range(8))
    device.launch(program, bases=(0, (1 << 32) - far))
    with pytest.raises(DeviceFault) as caught:
        device.synchronize()
    assert caught.value.fault == Fault.OUTSIDE_WINDOW


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"address_bits": 31}, "address_bits must be .* 32 to 64"),
        ({"address_bits": 65}, "address_bits must be .* 32 to 64"),
        ({"id_bits": 0}, "id_bits must be .* 1 to 32"),
        ({"id_bits": 2, "cores": 3}, "too few for 3 cores: they need at least 3"),
        ({"axi_sideband": 1}, "axi_sideband must be true or false"),
    ],
)
def test_wrong_keys_are_refused(keys, message):
    with pytest.raises(wc.Error, match=message):
        TINY.replace(**keys)
