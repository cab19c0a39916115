"""The C header and the page of commands say what the specification says."""

import random
import subprocess
from pathlib import Path

from support.configs import INT8, TINY
from weftcore.export.ip.c_header import c_header
from weftcore.export.ip.command_page import command_page
from weftcore.export.ip.interface import snake_case
from weftcore.golden.spec.commands import COMMAND_BYTES, COMMANDS, decode, encode
from weftcore.golden.spec.encoding import fields_of
from weftcore.golden.spec.errors import Fault
from weftcore.golden.spec.registers import Counter, Register

PAGE = Path(__file__).parents[3] / "docs" / "commands.md"


def run_c(folder, statements):
    """What the statements print, which is the same as C and as C++."""
    (folder / "small.h").write_text(c_header(TINY, "small"))
    (folder / "large.h").write_text(c_header(INT8, "large"))
    (folder / "main.c").write_text(
        '#include <stdio.h>\n#include "small.h"\n#include "large.h"\n'
        "int main(void) {\n" + "\n".join(statements) + "\n}\n"
    )
    printed = []
    for compiler in ("gcc -std=c99", "g++ -std=c++11"):
        flags = ["-Wall", "-Wextra", "-pedantic", "-Werror", "main.c"]
        subprocess.run([*compiler.split(), *flags], cwd=folder, check=True)
        printed.append(subprocess.check_output(folder / "a.out", text=True).split())
    assert printed[0] == printed[1]
    return printed[0]


def initializer(values):
    if isinstance(values, tuple):
        return "{" + ", ".join(map(initializer, values)) + "}"
    return f"{int(values)}LL"


def encoding(kind, values):
    name = snake_case(kind)
    return f"""{{
        uint8_t word[WEFTCORE_COMMAND_BYTES];
        struct weftcore_{name}_command fields = {initializer(tuple(values.values()))};
        if (!weftcore_encode_{name}(word, &fields)) printf("refused");
        else for (unsigned i = 0; i < sizeof word; ++i) printf("%02x", word[i]);
        puts("");
    }}"""


def test_c_encodes_every_command_as_the_specification_does(tmp_path):
    draw, statements, expected = random.Random(0), [], []
    for opcode, kind in COMMANDS.items():
        size = COMMAND_BYTES - 1
        for bits in (bytes(size), b"\xff" * size, draw.randbytes(size), draw.randbytes(size)):
            command = decode(bytes([opcode]) + bits)
            values = {name: getattr(command, name) for name in fields_of(kind)}
            statements.append(encoding(kind, values))
            expected.append(encode(command).hex())
        for name, field in fields_of(kind).items():
            beyond = [field.values[-1] + 1] + [field.values[0] - 1] * (field.values[0] != 0)
            for wrong in beyond if field.width < 32 else []:
                value = wrong if field.repeat is None else (*values[name][1:], wrong)
                statements.append(encoding(kind, values | {name: value}))
                expected.append("refused")
    assert run_c(tmp_path, statements) == expected


def test_c_has_every_register_counter_and_fault_of_two_configurations(tmp_path):
    values = {"SMALL_CONFIG_IDENTITY": TINY.identity, "LARGE_CONFIG_ROWS": INT8.rows}
    for enum in (Register, Counter, Fault):
        values |= {f"WEFTCORE_{enum.__name__.upper()}_{x.name}": x.value for x in enum}
    printed = run_c(tmp_path, [f'printf("%u\\n", (unsigned){name});' for name in values])
    assert list(map(int, printed)) == list(values.values())


def test_the_page_of_commands_is_current():
    hint = "run: python -m weftcore.export.ip.command_page > docs/commands.md"
    assert PAGE.read_text(encoding="utf-8") == command_page(), hint
