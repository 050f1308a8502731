"""Tries each system call that takes a mode, and prints those that gave a file the bit in the first argument."""

import ctypes
import os
import platform
import stat
import sys

bit = int(sys.argv[1], 8)
mode, here, create = 0o755 | bit, -100, os.O_CREAT | os.O_WRONLY
libc = ctypes.CDLL(None)
is_x86 = platform.machine() == "x86_64"


def call(number, *arguments):
    return libc.syscall(number, *(ctypes.c_long(it) if isinstance(it, int) else it for it in arguments))


def existing(name):
    os.close(os.open(name, create, 0o755))
    return name


def unnamed(name):
    fd = call(257 if is_x86 else 56, here, b".", os.O_TMPFILE | os.O_WRONLY, mode)
    libc.linkat(here, b"/proc/self/fd/%d" % fd, here, name, 0x400)


calls = {
    "fchmod": lambda name: call(91 if is_x86 else 52, os.open(existing(name), os.O_RDONLY), mode),
    "fchmodat": lambda name: call(268 if is_x86 else 53, here, existing(name), mode),
    "fchmodat2": lambda name: call(452, here, existing(name), mode, 0),
    "mknodat": lambda name: call(259 if is_x86 else 33, here, name, stat.S_IFREG | mode, 0),
    "openat": lambda name: call(257 if is_x86 else 56, here, name, create, mode),
    "openat2": lambda name: call(437, here, name, (ctypes.c_uint64 * 3)(create, mode, 0), 24),
    "tmpfile": unnamed,
}
if is_x86:
    calls["chmod"] = lambda name: call(90, existing(name), mode)
    calls["creat"] = lambda name: call(85, name, mode)
    calls["mknod"] = lambda name: call(133, name, stat.S_IFREG | mode, 0)
    calls["open"] = lambda name: call(2, name, create, mode)

for name, attempt in calls.items():
    attempt(name.encode())
    if os.path.exists(name):
        if os.stat(name).st_mode & bit:
            print(name)
        os.remove(name)

# Where no file is made, the mode means nothing.
assert call(257 if is_x86 else 56, here, b".", os.O_RDONLY | os.O_DIRECTORY, mode) >= 0
