"""Runs a program as on a kernel that gives no seccomp listener."""

import ctypes
import os
import platform
import struct
import sys

SECCOMP = {"x86_64": 317, "aarch64": 277}[platform.machine()]
LOAD, EQUALS, RETURN = 0x20, 0x15, 0x06
steps = [(LOAD, 0, 0, 0), (EQUALS, 0, 1, SECCOMP), (RETURN, 0, 0, 0x50016), (RETURN, 0, 0, 0x7FFF0000)]
code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in steps))
program = struct.pack("HP", len(steps), ctypes.addressof(code))
assert ctypes.CDLL(None).prctl(22, 2, program, 0, 0) == 0
os.execvp(sys.argv[1], sys.argv[1:])
