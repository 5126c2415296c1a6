"""Compiles D without a kernel, and runs it with one."""

import tempfile

from dtl.base.source import Source
from dtl.check.program import check, parse
from dtl.codegen.generate import generate
from dtl.config.options import Options
from dtl.ir.namespace import Namespace
from dtl.ir.world import Unattached
from dtl.lang.diagnostics import CompileError
from dtl.providers.base import Probe
from tests.support.running import dtl

DEFAULTS = Options()


class Lifecycle(Unattached):
    """A world with BEGIN, END and ERROR, and no target."""

    def target(self):
        return None

    def match(self, description):
        known = description.name in ("BEGIN", "END", "ERROR")
        return [Probe("dtrace", "", "", description.name)] if known else []


def checked(script, *arguments, namespace=None, options=DEFAULTS, world=None):
    namespace = namespace or Namespace()
    source = script if isinstance(script, Source) else Source("test.d", script, is_file=True)
    scripts, options = parse([source], arguments, options, namespace)
    return check(scripts, namespace, world or Lifecycle(), options), namespace, options


def c_text(script, *arguments, **settings):
    return generate(*checked(script, *arguments, **settings)).library.units[0].text


def errors(script, *arguments, **settings):
    try:
        checked(script, *arguments, **settings)
    except CompileError as error:
        return error.diagnostics
    return ()


def run(script, *flags, **settings):
    """Runs a script quietly, with a last BEGIN clause that exits."""
    with tempfile.NamedTemporaryFile("w", suffix=".d") as file:
        file.write(script + "\nBEGIN { exit(0); }\n")
        file.flush()
        return dtl("-q", "-s", file.name, *flags, **settings)


def quoted(text):
    return "NULL" if text is None else f'"{text}"'


def shown(expression):
    """A statement that prints a string or NULL."""
    return f'this->s = {expression}; printf("[%s]\\n", this->s == NULL ? "NULL" : this->s);'
