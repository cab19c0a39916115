"""Configurations with an MMA unit: the presets, TOML files, and profiles of one's own."""

import numpy as np
import pytest

import weftcore as wc
from support.configs import gpu_configs
from weftcore.golden.spec.gpus import GPUS, Datapath, Gpu
from weftcore.testbench import assert_equal, given

HOPPER = wc.Config.preset("hopper")
OWN = Gpu(name="mine", block=4, datapaths=(Datapath("fp16", 12), Datapath("int8")), sparsity=True)
OWN_TOML = """
cols = 4

[gpu]
name = "mine"
block = 4
sparsity = true
datapaths = [{format = "fp16", alignment_bits = 12}, {format = "int8"}]
"""


@pytest.fixture
def load(tmp_path):
    def from_text(text):
        (tmp_path / "chip.toml").write_text(text)
        return wc.Config.load(tmp_path / "chip.toml")

    return from_text


@pytest.mark.parametrize("name", GPUS)
def test_a_preset_has_all_of_its_gpu(name, load):
    config = wc.Config.preset(name)
    assert config.mma == GPUS[name]
    assert load(f'gpu = "{name.title()}"') == config
    assert str(config) == name


def test_the_peak_rates():
    turing, formats = wc.Config.preset("turing"), ("tf32", "fp16", "e4m3", "int8", "int4")
    assert wc.Config.preset("volta").peak_macs("fp16") == 64
    assert [turing.peak_macs(name) for name in turing.formats] == [64, 128, 256]
    assert [HOPPER.peak_macs(name) for name in formats] == [128, 256, 512, 512, 1024]
    assert HOPPER.peak_macs("fp16", sparse=True) == 512


def test_another_gpu_brings_its_formats_and_sparsity(load):
    assert wc.Config(gpu="volta").formats == ("fp16",)
    assert HOPPER.replace(gpu="volta") == wc.Config.preset("volta").replace(rows=16)
    assert HOPPER.replace(gpu=None) == wc.Config()
    assert wc.Config().replace(gpu="hopper") == HOPPER
    assert load('preset = "hopper"\ngpu = "ada"') == wc.Config.preset("ada")
    assert HOPPER.replace(formats=["bf16"]).replace(gpu="Hopper").formats == ("bf16",)


def test_a_cut_down_preset_says_what_it_keeps(load):
    config = load('gpu = "hopper"\nformats = ["UINT8", "fp16"]\nsparsity = false')
    assert str(config) == "hopper with formats=fp16+int8, sparsity=False"


def test_a_profile_of_ones_own_sets_the_arithmetic(load):
    config = load(OWN_TOML)
    assert (config.gpu, config.formats, config.sparsity) == (OWN, ("fp16", "int8"), True)
    assert "gpu=mine" in str(config)
    a, b = np.float16([1, 2**-12, 2**-13]), np.ones(3, np.float16)
    assert_equal(wc.Device(config, "golden").matmul(a, b), np.float32(1 + 2**-12))


def test_a_changed_profile_is_another_device_though_it_keeps_its_name():
    changed = HOPPER.replace(gpu=GPUS["hopper"].replace(fp32_floor=-140))
    with pytest.raises(wc.Error, match="the program was built for"):
        wc.Device(HOPPER, "golden").launch(wc.Program(changed))


@given(config=gpu_configs())
def test_a_program_file_keeps_its_configuration(config):
    restored = wc.Program.from_bytes(bytes(wc.Program(config))).config
    assert (restored, restored.identity, str(restored)) == (config, config.identity, str(config))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('gpu = "hoper"', "unknown gpu 'hoper'"),
        ("gpu = 100", "unknown gpu 100"),
        ('gpu = "volta"\nformats = ["bf16"]', "volta has no 'bf16'"),
        ('gpu = "volta"\nformats = []', "formats is empty"),
        ('gpu = "volta"\nsparsity = true', "volta has no 2:4 sparsity"),
        ('gpu = "hopper"\nrows = 8', "rows = 8 is no multiple of hopper's block of 16"),
        ('gpu = "hopper"\ncols = 66', "cols must be .* 2 to 64"),
        ('gpu = "hopper"\ncols = 3', "fp64 needs"),
        ('gpu = "hopper"\nformats = ["fp64"]', "fp64 has no sparse form"),
        ('gpu = "hopper"\nscratchpad_kib = 16', "at least 32"),
        ('formats = ["int8", "fp16"]', "'fp16' needs a gpu"),
        ("sparsity = true", "sparsity needs the MMA unit"),
        (OWN_TOML.replace("block", "blok"), "gpu: unknown key 'blok'; did you mean 'block'"),
        (OWN_TOML.replace('name = "mine"', ""), "gpu lacks the key 'name'"),
        (OWN_TOML.replace("alignment_bits", "alignment"), "did you mean 'alignment_bits'"),
        (OWN_TOML.replace('{format = "int8"}', '"int8"'), "a list of tables"),
        (OWN_TOML.replace("12", "99"), "alignment_bits of fp16 must be"),
    ],
)
def test_a_wrong_file(text, message, load):
    with pytest.raises(wc.Error, match=f"chip.toml: .*{message}"):
        load(text)


def test_llm_is_hopper_with_packed_weights(load):
    config = load('gpu = "hopper"\nformats = ["bf16", "fp16"]\nweight_formats = ["INT8", "uint4"]')
    assert config == wc.Config.preset("llm") == wc.Config.from_dict(config.to_dict())
    assert config.identity != config.replace(weight_formats=()).identity
    assert str(config.replace(weight_formats="int4")) == "llm with weight_formats=int4"


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"weight_formats": ["fp16"]}, "weight_formats: unknown format 'fp16'"),
        ({"weight_formats": 4}, "weight_formats must be a list of names"),
        ({"formats": ["int8"]}, "needs an MMA unit with fp16 or bf16"),
        ({"gpu": None}, "needs an MMA unit with fp16 or bf16"),
        ({"cols": 6}, "cols of 4"),
    ],
)
def test_weight_formats_need_hardware_that_suits_them(changes, message):
    with pytest.raises(wc.Error, match=message):
        wc.Config.preset("llm").replace(**changes)
