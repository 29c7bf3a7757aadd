"""Drops the dead particles of a NumPy array and sorts the rest by class, on all devices.

Argument: the path of libmultigpu.so.
"""

import ctypes
import sys
from ctypes import byref, c_bool, c_int, c_size_t, c_uint64, c_void_p

import numpy as np

BYTE, I32 = 0, 1
READ, OVERWRITE = 0, 2


class View(ctypes.Structure):
    _fields_ = [("array", c_uint64), ("start", c_size_t), ("len", c_size_t), ("mode", c_int)]


class Key(ctypes.Structure):
    _fields_ = [
        ("kind", c_int),
        ("offset", c_size_t),
        ("descending", c_bool),
        ("dropped", c_void_p),
    ]


library = ctypes.CDLL(sys.argv[1])
library.multigpu_message.restype = ctypes.c_char_p


def call(name: str, *arguments: object) -> None:
    if getattr(library, f"multigpu_{name}")(*arguments) != 0:
        raise RuntimeError(library.multigpu_message().decode())


def main() -> None:
    particles = np.zeros(10_000, dtype=[("x", "f4"), ("class", "i4")])
    particles["x"] = np.arange(len(particles))
    particles["class"] = np.arange(len(particles)) * 7 % 4

    runtime, array, view = c_uint64(), c_uint64(), View()
    call("open", None, None, c_size_t(0), byref(runtime))
    rows, row_len = c_size_t(len(particles)), c_size_t(particles.itemsize)
    call("create_sharded", runtime, BYTE, rows, row_len, byref(array))
    call("whole", array, OVERWRITE, byref(view))
    call("upload", byref(view), c_void_p(particles.ctypes.data))

    dead = np.array([0, 0], dtype="i4")
    call("sort", array, byref(Key(I32, 4, True, dead.ctypes.data)), None)
    call("whole", array, READ, byref(view))
    living = np.empty(view.len // particles.itemsize, dtype=particles.dtype)
    call("download", byref(view), c_void_p(living.ctypes.data))
    print(f"{len(living)} live, from {living[0].item()} to {living[-1].item()}")
    call("release", array)
    call("release", runtime)


if __name__ == "__main__":
    main()
