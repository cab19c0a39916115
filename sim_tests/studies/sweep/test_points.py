"""The grid, the area model and the front."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

import weftcore as wc
from weftcore.studies.data_set.runs import DeviceSetup
from weftcore.studies.sweep.area import modelled_area
from weftcore.studies.sweep.document import make_point, make_sweep
from weftcore.studies.sweep.space import parse_points, setup_at

BASE = DeviceSetup(wc.Config(), "compiled", wc.MemoryModel(), 0, ())


def test_keys_of_one_option_move_together_and_options_cross():
    points = parse_points(["Rows, cols = 8, 16:32, 4x2, 8,", "ECC=off,TRUE"])
    assert [tuple(point.values()) for point in points] == [
        (*size, ecc) for size in ((8, 8), (16, 32), (4, 2)) for ecc in (False, True)
    ]


def test_values_reach_the_configuration_and_the_memory():
    (point,) = parse_points(["bus-bits=64", "formats=fp16+bf16", "preset=ampere", "stall=.5"])
    setup = setup_at(BASE, point)
    assert setup.config == wc.Config.preset("ampere").replace(bus_bits=64, formats=["fp16", "bf16"])
    assert setup.memory == wc.MemoryModel(stall=0.5)


def test_a_grid_that_is_too_large():
    with pytest.raises(wc.Error, match="27,000 points"):
        parse_points(
            [f"{key}={','.join(map(str, range(30)))}" for key in ("rows", "cols", "lanes")]
        )


@pytest.mark.parametrize(
    "change",
    [
        *({key: 32} for key in ("rows", "cols")),
        *({key: 512} for key in ("bus_bits", "scratchpad_kib", "accumulator_kib")),
        {"lanes": 16},
        {"cores": 2},
        {"ecc": True},
        {"gpu": "hopper", "array": True},
    ],
)
def test_more_hardware_is_more_area(change):
    assert modelled_area(wc.Config(**change))["area"] > modelled_area(wc.Config())["area"]


@given(st.lists(st.tuples(st.integers(1, 5), st.integers(1, 5)), min_size=1))
def test_the_front_is_the_points_that_none_dominates(places):
    points = [make_point({}, None, {"status": "ok", "area": a, "cycles": c}) for a, c in places]
    assert [point["pareto"] for point in make_sweep(points, "model")["points"]] == [
        not any(a <= area and c <= cycles and (a, c) != (area, cycles) for a, c in places)
        for area, cycles in places
    ]
