"""A fork, a Ctrl-C or a collection may come at any moment, and leaves whole state."""

import gc
import inspect
import math
import multiprocessing
import os
import subprocess
import sys
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor

import llvmlite.binding as llvm
import numpy as np
import pytest

import tinygrad_perceptron as tp
from tinygrad_perceptron.autodiff.op import current_trace
from tinygrad_perceptron.compiler import native, packing, threads
from tinygrad_perceptron.compiler.ir import Module

pytestmark = pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
needs_fork = pytest.mark.skipif(not hasattr(os, "fork"), reason="no fork here")

PATIENCE = 60  # seconds, after which a wait counts as a hang
STRIDE = 40  # each test stops at one in so many of the places where Python could
WATCHED = "tinygrad_perceptron", "llvmlite", "contextlib", "tqdm"


def in_child(check):
    child = multiprocessing.get_context("fork").Process(target=check)
    child.start()
    child.join(PATIENCE)
    child.kill()
    assert child.exitcode == 0


def run(code):
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, timeout=PATIENCE)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout.split()


def constant_function(number):
    code = Module().function("", "run", "double")
    return native.MachineCode(str(code.finish(code.literal(number)).module)).function("run", "", "double")


# Each of these makes new objects, and returns a function that uses them and checks the answer.


def backward():
    x = tp.Value(2.0)
    y = tp.exp(x) * x

    def check():
        x.grad = 0.0
        y.backward()
        assert x.grad == pytest.approx(3 * math.exp(2))

    return check


def jit():
    f = tp.jit(tp.grad(lambda x: tp.sigmoid(3 * x) + 5 * x * x))
    return lambda: np.testing.assert_allclose(f(0.0), 0.75)


def cost():
    cost = tp.compile_cost(lambda p, x, y: (tp.take(p, x) - 3 * y) ** 2, [0, 1], [1, 2])
    return lambda: np.testing.assert_allclose(np.hstack(cost([1.0, 1.0])), [14.5, -2, -5])


def fit():
    def check():
        model = tp.Perceptron(1, "identity", weights=[0.0], bias=0.0)
        tp.fit(model, [1, 1], [2, 2], epochs=1, lr=0.125, batch_size=1)
        assert model.predict([1]) == pytest.approx([1.5])

    return check


JOBS = pytest.mark.parametrize("job", [backward, jit, cost, fit])


def watching(check, on_place):
    """Run the check, and report each place where Python looks for signals and lets other threads run."""

    def spy(frame, event, _):
        # A generator that is being closed runs no such look, though it counts as called.
        is_place = event == "c_return" or (
            event == "call" and not frame.f_code.co_flags & inspect.CO_GENERATOR
        )
        if is_place and frame.f_globals.get("__name__", "").startswith(WATCHED):
            on_place((frame.f_code, frame.f_lineno, event, frame.f_back.f_lineno))

    sys.setprofile(spy)
    try:
        check()
    finally:
        sys.setprofile(None)


def places_in(job):
    job()()
    places = {}
    watching(job(), places.setdefault)
    return list(places)[:: min(STRIDE, len(places) // 10)]


def assert_whole(check):
    assert gc.isenabled()
    assert current_trace.get() is None
    check()


@JOBS
def test_ctrl_c_anywhere(job):
    for place in places_in(job):
        check, sent = job(), []

        def interrupt(here, place=place, sent=sent):
            if here == place:
                sent.append(here)
                raise KeyboardInterrupt

        try:
            watching(check, interrupt)
            assert not sent, f"lost at {place}"
        except KeyboardInterrupt:
            pass
        assert_whole(check)


@needs_fork
@JOBS
def test_fork_while_another_thread_is_anywhere(job):
    for place in places_in(job):
        fork_at(place, job())


def fork_at(place, check):
    arrived, forked = threading.Event(), threading.Event()

    def pause(here):
        if here == place and not arrived.is_set():
            arrived.set()
            forked.wait(0.2)  # the fork may be waiting for this thread

    def work():
        watching(check, pause)
        arrived.set()

    with ThreadPoolExecutor(1) as pool:
        done = pool.submit(work)
        assert arrived.wait(PATIENCE)
        in_child(lambda: assert_whole(check))
        forked.set()
        done.result()


@needs_fork
def test_a_fork_leaves_the_collector_off_if_the_user_turned_it_off():
    jit()()
    gc.disable()
    try:
        in_child(lambda: sys.exit(gc.isenabled()))
    finally:
        gc.enable()


@needs_fork
def test_a_child_gets_the_results_of_work_that_was_pending():
    work, never = threads.WORTH_A_THREAD, threading.Event()
    pending = [threads.ahead(lambda i=i: never.wait(0.05) or i, work) for i in range(2 * os.cpu_count())]

    def check():
        assert [result() for result in pending] == list(range(len(pending)))
        assert sum(threads.in_parts(lambda start, stop: stop - start, 100, 10 * work)) == 100

    in_child(check)
    check()


@needs_fork
def test_fork_during_the_first_use():
    code = """if True:
        import os, signal, sys, threading, warnings
        import tinygrad_perceptron as tp
        warnings.simplefilter("ignore", DeprecationWarning)
        threading.Thread(target=lambda: tp.jit(tp.exp)(0.0)).start()
        while "numpy" not in sys.modules:
            pass
        if os.fork() == 0:
            signal.alarm(30)
            print(tp.jit(tp.exp)(0.0), flush=True)
            os._exit(0)
        os.wait()
    """
    assert run(code) == ["1.0"]


@pytest.mark.skipif(sys.platform == "win32", reason="sends a signal to one thread")
def test_ctrl_c_while_workers_run_leaves_them_their_code_and_data():
    code = """if True:
        import gc, signal, threading
        import numpy as np
        import tinygrad_perceptron as tp
        from tinygrad_perceptron.compiler import threads

        def make():
            X = np.zeros(3_000_000)
            return tp.compile_cost(lambda p, x, y: sum(tp.sin(p * k + x) for k in range(5)), X)

        threads._cores, main = lambda: 4, threading.get_ident()
        for delay in 0.001, 0.02, 0.05:
            cost = make()
            try:
                threading.Timer(delay, signal.pthread_kill, [main, signal.SIGINT]).start()
                while True:
                    cost(1.0)
            except KeyboardInterrupt:
                del cost
            gc.collect()
            print(tp.jit(lambda x: x + 1)(1.0))  # a compile frees dropped code
        print(round(make()(0.0)[1], 6))
    """
    assert run(code) == ["2.0", "2.0", "2.0", "10.0"]


def test_an_error_in_a_worker_reaches_the_caller():
    with pytest.raises(ZeroDivisionError):
        threads.ahead(lambda: 1 / 0, threads.WORTH_A_THREAD)()


def test_compiling_works_as_the_interpreter_ends():
    code = """if True:
        import atexit
        atexit.register(lambda: print(tp.compile_cost(lambda p, x, y: p * x, [2.0] * 4_000_000)(0.0)[0]))
        import tinygrad_perceptron as tp
        tp.jit(tp.exp)(0.0)
    """
    assert run(code) == ["0.0"]


def test_code_in_a_cycle_is_freed_in_order_and_not_by_the_collector(monkeypatch):
    cycle = [constant_function(1.0)]
    cycle.append(cycle)
    gc.collect()
    constant_function(2.0)  # frees what earlier tests left
    freed = []
    for kind in llvm.ExecutionEngine, llvm.ContextRef:

        def dispose(part, dispose=kind._dispose):
            freed.append(type(part).__name__)
            dispose(part)

        monkeypatch.setattr(kind, "_dispose", dispose)
    del cycle
    gc.collect()
    assert freed == []  # a Ctrl-C in a finalizer would be lost
    constant_function(3.0)
    assert freed == ["ExecutionEngine", "ContextRef"] * 2


def test_code_that_a_finalizer_rescues_still_runs():
    rescued = []

    class Owner:
        def __del__(self):
            rescued.append(self.function)

    owner = Owner()
    owner.function, owner.cycle = constant_function(1.0), owner
    del owner
    gc.collect()
    assert constant_function(2.0)() == 2
    assert rescued[0]() == 1


def test_a_kernel_keeps_the_code_that_it_calls():
    """Threads that compile at once each make a packer, and the cache keeps only one."""
    model = tp.Perceptron(47, "identity", weights=[1.0] * 47, bias=0.0)
    assert model.predict([[1.0] * 47]) == [47]
    packer = weakref.ref(packing.packer(native.simd_lanes()))
    packing.packer.cache_clear()
    gc.collect()
    assert packer() is not None
    constant_function(1.0)
    assert model.predict([[2.0] * 47]) == [94]
