import re
import sys
import tomllib
from importlib import metadata

import pytest

from support.command_line import runner
from support.manual import ROOT
from weftcore.sim import requirements
from weftcore.sim.requirements import REQUIREMENTS, Package
from weftcore.sim.toolchain import missing_tools


@pytest.fixture
def doctor(tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("WEFTCORE_CACHE", str(tmp_path / "[my] cache"))
    cli = runner(tmp_path, monkeypatch, capsys)

    def run():
        status, text, _ = cli("doctor")
        assert status == 0
        return text

    requirements.banner.cache_clear()
    yield run
    requirements.banner.cache_clear()


def test_it_shows_versions_and_the_cache(doctor, tmp_path):
    assert "Build cache  0 bytes" in doctor()
    cache = tmp_path / "[my] cache" / "simulators"
    cache.mkdir(parents=True)
    (cache / "one.so").write_bytes(bytes(2000))
    text = doctor()
    assert re.search(r"^verilator +5\.\d+ +the compiled backend$", text, re.MULTILINE)
    assert re.search(rf"^onnxruntime +{metadata.version('onnxruntime')} ", text, re.MULTILINE)
    assert "Backend      compiled\nBuild cache  2.0 kB" in text
    assert f"\n  {cache}\n" in text


def test_it_says_how_to_get_what_is_missing(doctor, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    for module in ("onnxruntime", "torch", "cupy"):
        monkeypatch.setitem(sys.modules, module, None)
    text = doctor()
    assert re.search(r"^verilator +no ", text, re.MULTILINE)
    assert "Backend      python" in text
    assert (
        "\n  sudo apt install verilator g++ make iverilog yosys opensta gcc-riscv64-unknown-elf\n"
        in text
    )
    assert '\n  pip install ".[quantize,pytorch,gpu]"\n' in text


def test_an_old_verilator_is_found_but_not_used(doctor, tmp_path, monkeypatch):
    program = tmp_path / "verilator"
    program.write_text("#!/bin/sh\necho Verilator 4.038 2020-07-11\n")
    program.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=":")
    assert re.search(r"(?s)verilator +4\.038 .*Backend +python", doctor())
    assert "5.006 or newer is needed" in missing_tools()


def test_the_table_has_each_package_of_the_extras_for_users():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    declared = {
        (extra, re.split(r"-cuda|[\[>=]", line)[0])
        for extra, lines in project["optional-dependencies"].items()
        for line in lines
        if extra not in ("test", "lint", "references") and not line.startswith("weftcore")
    }
    listed = {(one.extra, name) for name, one in REQUIREMENTS.items() if isinstance(one, Package)}
    assert listed == declared
