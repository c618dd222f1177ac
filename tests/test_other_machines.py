"""What differs on Windows, a Mac and Colab, as far as any one machine can show it."""

import ctypes
import importlib.util
import io
import math
import os
import re
import struct
import subprocess
import sys
from pathlib import Path

import llvmlite.binding as llvm
import pytest

import tinygrad_perceptron as tp
from tinygrad_perceptron.autodiff.labels import for_stdout
from tinygrad_perceptron.compiler import native
from tinygrad_perceptron.compiler.ir import Module

ROOT = Path(__file__).parents[1]
NARROW = ["cp1252", "ascii"]  # the first is what a pipe has on Windows


def run(code, folder, encoding="utf-8"):
    script = code if isinstance(code, Path) else folder / "script.py"
    if script is not code:
        script.write_text(code, "utf-8")
    environment = os.environ | {"PYTHONIOENCODING": encoding}
    done = subprocess.run([sys.executable, script], cwd=folder, env=environment, capture_output=True)
    assert done.returncode == 0, done.stderr.decode(encoding)
    return done.stdout.decode(encoding)


# Printing


@pytest.mark.parametrize(
    ("encoding", "expected"),
    [
        ("utf-8", "∂L/∂w²₁,₂ = −2·ŷ × 10⁻³, é中"),
        ("cp1252", "dL/dw²_1,2 = -2·y_hat × 10^-3, é\\u4e2d"),
        ("ascii", "dL/dw^2_1,2 = -2*y_hat x 10^-3, \\xe9\\u4e2d"),
    ],
)
def test_only_missing_symbols_are_spelled_out(monkeypatch, encoding, expected):
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(io.BytesIO(), encoding))
    assert for_stdout("∂L/∂w²₁,₂ = −2·ŷ × 10⁻³, é中") == expected


@pytest.mark.parametrize("stdout", [None, io.StringIO()])
def test_text_needs_no_real_stdout(monkeypatch, stdout):
    monkeypatch.setattr(sys, "stdout", stdout)
    assert for_stdout("w₁") == "w₁"


@pytest.mark.parametrize("encoding", NARROW)
def test_the_readme_prints(tmp_path, encoding):
    code = re.search(r"```python\n(.*?)```", (ROOT / "README.md").read_text("utf-8"), re.DOTALL)[1]
    assert "pass" in run(code, tmp_path, encoding)


@pytest.mark.parametrize("example", sorted(ROOT.glob("examples/*.py")), ids=lambda path: path.name)
def test_each_example_prints_in_ascii(tmp_path, example):
    assert run(example, tmp_path, "ascii")


PRINT_EVERYTHING = """
import sys
import tinygrad_perceptron as tp

before = sys.stdout, sys.stdout.encoding, sys.stdout.errors
model = tp.Perceptron(2, weights=[0.5, -0.3], bias=0.1)
tp.save(model, "model.json")
w, output = model.weights[0], model([2, 1])
loss = tp.mse(output, 1)
loss.backward()
print(w.label, f"{w.label:>4}", [w.label], w, output, output.label, model.parameters())
for other in tp.load("model.json"), tp.MLP([2, 2, 1]):
    print(*[weight.label for weight in other.parameters()], other([1, 2]))
print(tp.explain(loss, w), tp.check_perceptron(model, [[2, 1]], [1]))
report = tp.gradcheck(lambda _: tp.mse(model([2, 1]), 1), model.parameters(), analytic=[1, 2, 3])
print(report, report.rows, *report.culprits, *report.notes)
try:
    tp.log(-output).backward()
except tp.DomainError as error:
    print(error)
tp.draw(loss, highlight=w).save("picture.svg")
tp.animate(loss).save("player.html")
assert w.label == "w₁" and before == (sys.stdout, sys.stdout.encoding, sys.stdout.errors)
"""


def test_the_library_prints_anywhere_and_writes_the_same_files(tmp_path):
    def outcome(encoding):
        printed = run(PRINT_EVERYTHING, tmp_path, encoding)
        files = [(tmp_path / name).read_bytes() for name in ("model.json", "picture.svg", "player.html")]
        return printed.split()[0], files

    label, files = outcome("utf-8")
    assert label == "w₁"
    for encoding in NARROW:
        assert outcome(encoding) == ("w_1", files)


# Machine code


def c_function(name, arity=1):
    code = Module().function("double " * arity, "run", "double")
    code.finish(code.call_external(name, 1, *code.parameters))
    return native.MachineCode(str(code.module)).function("run", "double " * arity, "double")


@pytest.mark.parametrize(
    ("name", "arguments"),
    [("exp", [-1e5]), ("atan2", [0.3, -2.0]), ("fmod", [1e22, 7.0]), ("pow", [0.3, 1.7]), ("sin", [1e22])]
    + [(name, [0.3]) for name in ("asin", "acos", "sinh", "cosh", "erfc", "log2", "log10", "floor", "log1p")],
)
def test_compiled_code_calls_the_maths_that_python_calls(name, arguments):
    assert c_function(name, len(arguments))(*arguments) == getattr(math, name)(*arguments)


def test_a_symbol_that_llvm_knows_already_gives_way_to_pythons():
    decoy = ctypes.CFUNCTYPE(ctypes.c_double, ctypes.c_double)(lambda x: 99.0)  # as msvcrt is on Windows
    llvm.add_symbol("cbrt", native.address_of(decoy))
    assert c_function("cbrt")(8.0) == 2


def test_a_missing_c_function_is_an_error_and_no_crash():
    with pytest.raises(OSError, match="no_such_maths"):
        c_function("no_such_maths")


WRITE_MODULES = """
import pathlib
import numpy as np
import tinygrad_perceptron as tp
from tinygrad_perceptron.autodiff import ops
from tinygrad_perceptron.autodiff.op import NATIVE, UnaryOp
from tinygrad_perceptron.compiler import native

class Processor(dict):  # this one's features, but another's register width
    def get(self, feature):
        return {{"avx512f": {width} == 8, "avx": {width} >= 4}}[feature]

def write_and_compile(code, ir):
    pathlib.Path(f"{{hash(ir)}}.ll").write_text(ir)
    compile_ir(code, ir)

cpu, features = native.host()
native.host = lambda: (cpu, Processor(features))
compile_ir, native.MachineCode.__init__ = native.MachineCode.__init__, write_and_compile

def f(x):
    functions = [op for op in vars(ops).values() if isinstance(op, UnaryOp) and op.compiled is NATIVE]
    return tp.total([op(x[0]) for op in functions]) + x[0] ** x[1]

random = np.random.default_rng(0)
X, y = random.uniform(0.1, 0.9, (40, 30)), random.integers(3, size=40)
tp.jit(tp.value_and_grad(f))([0.5, 0.3])
tp.compile_cost(lambda p, x, y: f(p * x[:3]) + tp.take(p, y), X, y)(np.full(3, 0.5))
for batch_size, optimizer in (1, "sgd"), (8, "adam"), (40, "sgd"):
    model = tp.MLP([30, 20, 3], activation="tanh", output="softmax", seed=0)
    tp.fit(model, X, y, epochs=1, lr=0.01, batch_size=batch_size, loss="cross_entropy", optimizer=optimizer)
model.predict(X)
"""


def undefined_in_elf(code):
    sections = {section.name(): section.data() for section in llvm.ObjectFileRef.from_data(code).sections()}
    symbols = struct.iter_unpack("<I2xH16x", sections[b".symtab"])
    return {name_at(sections[b".strtab"], start) for start, section in symbols if start and not section}


def undefined_in_mach_o(code):
    command = 32  # after the header
    while (kind_and_size := struct.unpack_from("<2I", code, command))[0] != 2:  # LC_SYMTAB
        command += kind_and_size[1]
    table, count, names = struct.unpack_from("<3I", code, command + 8)
    symbols = struct.iter_unpack("<IxB10x", code[table : table + 16 * count])
    return {name_at(code, names + start).removeprefix("_") for start, section in symbols if not section}


def name_at(names, start):
    return names[start : names.index(0, start)].decode()


WINDOWS = "x86_64-pc-windows-msvc-elf"  # llvmlite's JIT loads ELF there too


@pytest.mark.parametrize(
    ("triple", "cpu", "width"),
    [
        ("arm64-apple-darwin23.0.0", "apple-m1", 2),
        (WINDOWS, "x86-64", 2),
        (WINDOWS, "haswell", 4),
        (WINDOWS, "skylake-avx512", 8),
    ],
)
def test_code_for_another_machine_needs_only_symbols_that_we_bind(tmp_path, triple, cpu, width):
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    machine = llvm.Target.from_triple(triple).create_target_machine(cpu, opt=1, codemodel="large")  # as a JIT
    undefined_in = undefined_in_elf if triple == WINDOWS else undefined_in_mach_o
    run(WRITE_MODULES.format(width=width), tmp_path)
    modules, needed = [path.read_text() for path in tmp_path.glob("*.ll")], set()
    for ir in modules:
        with native.new_context() as context, llvm.parse_assembly(ir, context) as module:
            module.triple, module.data_layout = triple, str(machine.target_data)
            module.verify()
            symbols = undefined_in(machine.emit_object(module))
        assert symbols - {"_GLOBAL_OFFSET_TABLE_"} <= native.c_functions(ir)  # the loader makes that table
        needed |= symbols
    assert {"exp", "erf", "pow", "memcpy"} <= needed
    for expected in "@pack(", "@batches(", f"<{2 * width} x double>":
        assert any(expected in ir for ir in modules)


BESIDE_NUMBA = """
import math
import tinygrad_perceptron as tp

def ours(scale):
    assert tp.compile_cost(lambda p, x, y: tp.exp(scale * p * x), [1.0, 3.0])(0.0) == (1, 2 * scale)

def theirs(scale):
    import numba, numpy
    assert numba.njit(lambda xs: scale * xs.sum() + math.exp(xs[0]))(numpy.arange(3.0)) == 3 * scale + 1

for scale, step in enumerate([{order}] * 2, start=1):
    step(scale)
"""


@pytest.mark.skipif(not importlib.util.find_spec("numba"), reason="needs numba")
@pytest.mark.parametrize("order", ["ours, theirs", "theirs, ours"])
def test_numba_works_in_the_same_process(tmp_path, order):
    assert run(BESIDE_NUMBA.format(order=order), tmp_path) == ""


# Each Python has its own bytecode, which the watch on outside state reads.


def test_a_class_with_annotations_compiles_and_its_body_is_watched():
    scale = 2.0

    class Settings:
        offset: float = 1.0

    def f(x):
        class Local:
            factor = scale

        return x * Local.factor + Settings.offset

    compiled = tp.jit(f)
    assert compiled(1.0) == 3
    scale = 5.0
    assert compiled(1.0) == 6
