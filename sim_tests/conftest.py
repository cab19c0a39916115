"""Properties are quick and repeatable. `--hypothesis-profile=long` searches further, at random."""

import gc
import signal

import pytest
from hypothesis import HealthCheck, settings

from weftcore.verification.seeding import ignore_source_constants

# pytest shows the values in a failed `assert` only in test files, and in what is named here.
pytest.register_assert_rewrite("support", "docs")

settings.register_profile(
    "quick",
    max_examples=25,
    derandomize=True,
    database=None,
    deadline=None,
    print_blob=True,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.register_profile(
    "long", settings.get_profile("quick"), max_examples=1000, derandomize=False
)


def pytest_addoption(parser):
    parser.addoption(
        "--cores", default="2,3", help="the numbers of cores to build for system/test_cores.py"
    )
    parser.addoption(
        "--graphs", default=150, type=int, help="how many graphs test_random_graphs.py draws"
    )
    parser.addoption(
        "--smollm2-on-rtl", action="store_true", help="run system/test_smollm2.py on the RTL"
    )
    parser.addoption(
        "--whole-presets",
        action="store_true",
        help="compare the GPU presets with the captures at their full size, not in two columns",
    )


def pytest_configure(config):
    # A shell starts background jobs with Ctrl-C ignored, and some tests send one.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    # An elaboration makes millions of objects, and keeps nearly all.
    gc.set_threshold(100_000, 50, 50)
    ignore_source_constants()
    settings.load_profile(config.getoption("--hypothesis-profile") or "quick")


def pytest_collection_modifyitems(items):
    items.sort(key=lambda item: item.get_closest_marker("early") is None)
