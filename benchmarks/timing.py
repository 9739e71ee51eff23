"""CPU time on one thread. Import this before NumPy and PyTorch."""

import os

os.environ.update(OMP_NUM_THREADS="1", MKL_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1")

import resource
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
import onnxruntime


def cpu_clock():
    """Of this process and its finished children. Unlike the wall clock, it stands while other programs run."""
    children = resource.getrusage(resource.RUSAGE_CHILDREN)
    return time.process_time() + children.ru_utime + children.ru_stime


def seconds(*functions, calls=1, rounds=7):
    """Each function's median time per call. They take turns, so that a change in the machine's speed meets all."""
    times = np.empty((rounds, len(functions)))
    for turn, index in np.ndindex(times.shape):
        started = cpu_clock()
        for _ in range(calls):
            functions[index]()
        times[turn, index] = (cpu_clock() - started) / calls
    return np.median(times, axis=0)


def in_units(value):
    unit, size = ("s", 1) if value >= 0.5 else ("ms", 1e-3) if value >= 5e-4 else ("µs", 1e-6)
    return f"{value / size:.3g} {unit}"


def exported_step(model, observation):
    """A function that takes one step of the model's ONNX file, past an episode's first."""
    threads = onnxruntime.SessionOptions()
    threads.intra_op_num_threads = 1
    with tempfile.TemporaryDirectory() as folder:
        model.export(path := Path(folder, "controller.onnx"))
        session = onnxruntime.InferenceSession(path, threads)
    inputs = {"observation": observation[None], "memory": np.zeros((1, session.get_inputs()[1].shape[1]), "f")}
    inputs["memory"] = session.run(None, inputs)[1]
    return partial(session.run, None, inputs)
