"""Compiles C with BCC. It runs as a process of its own, and imports nothing of dtl's.

An error in LLVM's back end aborts the process, and a compile takes over 100 MB that would never
be given back. BCC's Python package is a thin layer over libbcc, and importing it costs as much
as a compile, so this calls libbcc itself.

Each line of input is JSON, {"text": C, "flags": [...]}. Each line of output is the functions of
one unit, {name: bytecode in hexadecimal}. Clang's messages go to standard error.
"""

import ctypes
import json
import os
import sys

NO_LIBRARY = 3
PR_SET_PDEATHSIG, SIGKILL = 1, 9
CLONE_NEWNS = 0x20000
MS_BIND, MS_PRIVATE = ctypes.c_ulong(1 << 12), ctypes.c_ulong(1 << 18)
LIBRARY = "libbcc.so.0"
# Unless it finds these helpers in /proc/kallsyms, BCC takes the kernel for old and renames them.
UNDO_RENAMING = "".join(
    f"#undef bpf_probe_read_{name}\n" for name in ("kernel", "kernel_str", "user", "user_str")
)


def compile_text(bcc: ctypes.CDLL, text: str, flags: list[str]) -> dict[str, str] | None:
    # BCC rewrites the parameters of each function in the main file as a kprobe's, and leaves
    # included files alone.
    source = ctypes.CDLL(None).memfd_create(b"unit", 0)  # not every build of Python has it
    os.write(source, text.encode(errors="replace"))
    main = f'{UNDO_RENAMING}#include "/proc/self/fd/{source}"\n'.encode()
    array = (ctypes.c_char_p * len(flags))(*map(os.fsencode, flags))
    bcc.bpf_module_create_c_from_string.restype = ctypes.c_void_p
    bcc.bpf_function_name.restype = ctypes.c_char_p
    bcc.bpf_function_start.restype = ctypes.c_void_p
    created = bcc.bpf_module_create_c_from_string(main, 0, array, len(flags), False, None)
    if not created:
        return None
    module = ctypes.c_void_p(created)
    functions = {}
    for index in range(bcc.bpf_num_functions(module)):
        name = bcc.bpf_function_name(module, ctypes.c_size_t(index))
        start, size = bcc.bpf_function_start(module, name), bcc.bpf_function_size(module, name)
        functions[name.decode()] = ctypes.string_at(start, size).hex()
    return functions


def hide_kernel_symbols() -> None:
    """Reading them is most of BCC's time. The mount is this process's alone, if it may have one."""
    libc = ctypes.CDLL(None)
    if not libc.unshare(CLONE_NEWNS) and not libc.mount(None, b"/proc", None, MS_PRIVATE, None):
        libc.mount(b"/dev/null", b"/proc/kallsyms", None, MS_BIND, None)


def main() -> int:
    ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, ctypes.c_ulong(SIGKILL))
    results = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # BCC prints some of its complaints to standard output
    try:
        bcc = ctypes.CDLL(LIBRARY, os.RTLD_LAZY)
    except OSError:
        return NO_LIBRARY
    hide_kernel_symbols()
    for line in sys.stdin.readlines():
        functions = compile_text(bcc, **json.loads(line))
        if functions is None:
            return 1
        print(json.dumps(functions), file=results, flush=True)
    return 0


if __name__ == "__main__":
    os._exit(main())  # LLVM's destructors take a while, and nothing needs them
