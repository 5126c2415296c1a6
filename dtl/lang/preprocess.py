"""`-C`: the system's C preprocessor."""

from __future__ import annotations

import os
import re
import subprocess
import tempfile

from dtl.base.errors import DtlError
from dtl.base.source import MAX_SCRIPT_BYTES, Source
from dtl.config.options import Options

_PATIENCE = 60  # seconds

# Without __GNUC__, the C library's headers keep to the C that D understands.
_FLAGS = (
    "-std=gnu99",
    "-U__GNUC__",
    "-D__Linux",
    "-D__SVR4",
    "-D__SUNW_D=1",
    "-D__SUNW_D_64=1",
    "-D__SUNW_D_VERSION=0x02000000",
    "-D__signed__=signed",
    "-D__extension__=",
)


def preprocess(source: Source, options: Options) -> Source:
    """The result keeps the preprocessor's line markers, so positions stay those of the file."""
    folder = os.path.dirname(source.name) if source.is_file else ""
    command = [options.cpppath, *_FLAGS, *options.cppargs, f"-I{folder or '.'}"]
    if options.stdc == "s":
        command.append("-traditional-cpp")
    text = re.sub(r"\A[ \t]*#!.*", "", source.text).encode(errors="surrogateescape")
    with tempfile.TemporaryFile() as output:
        try:
            done = subprocess.run(
                command, input=text, stdout=output, stderr=subprocess.PIPE, timeout=_PATIENCE
            )
        except OSError as error:
            raise DtlError(
                f"-C needs the C preprocessor, but {options.cpppath} cannot be run "
                f"({error.strerror}); install cpp, or name another with -x cpppath"
            ) from None
        except subprocess.TimeoutExpired:
            raise DtlError(f"the preprocessor did not finish {source.name}") from None
        if done.returncode:
            complaint = done.stderr.decode(errors="replace").replace("<stdin>", source.name)
            raise DtlError(f"the preprocessor failed on {source.name}\n{complaint}".rstrip())
        output.seek(0)
        result = output.read(4 * MAX_SCRIPT_BYTES + 4)
    return source._replace(text=result.decode(errors="surrogateescape"))
