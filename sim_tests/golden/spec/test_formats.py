from dataclasses import replace

import ml_dtypes
import numpy as np
import pytest

from weftcore.golden.mma import reference
from weftcore.golden.spec.errors import Error
from weftcore.golden.spec.formats import ALL_FORMATS, E2M1, E2M3, E3M2, E4M3, UE4M3, UE8M0, Specials

NARROW = [format for format in (*ALL_FORMATS.values(), UE8M0, UE4M3) if format.bits <= 16]


def values_of(format):
    patterns = np.arange(1 << format.bits).astype(format.pattern_dtype)
    with np.errstate(invalid="ignore"):
        return patterns.view(format.dtype).astype(np.float64)


@pytest.mark.parametrize("format", NARROW, ids=str)
def test_the_stated_special_values_are_those_of_the_numpy_type(format):
    values = values_of(format)
    assert np.isinf(values).any() == format.has_infinity
    assert np.isnan(values).any() == (format.specials is not Specials.NONE)
    for name, is_right in (("infinity", np.isposinf), ("nan", np.isnan)):
        if is_right(values).any():
            assert is_right(values[getattr(format, name)])
        else:
            with pytest.raises(Error, match=f"{format} has no"):
                getattr(format, name)


@pytest.mark.parametrize(
    "format",
    [
        E2M1,
        E2M3,
        E3M2,
        E4M3,
        UE4M3,
        UE8M0,
        replace(E4M3, name="ieee_e4m3", scalar_type=ml_dtypes.float8_e4m3, specials=Specials.IEEE),
    ],
    ids=str,
)
def test_the_rule_and_not_the_widths_decides_what_a_pattern_means(format):
    found = [float(reference.unpack(format, bits).value) for bits in range(1 << format.bits)]
    np.testing.assert_array_equal(found, values_of(format))
