"""A running process, whose probes a test can match without attaching any."""

import pytest

from dtl.providers.base import Description
from dtl.providers.pid.provider import PidProvider
from tests.pid.support import context_of


class Target:
    def __init__(self, provider, said):
        self.provider, self.said = provider, said

    def match(self, module, function, name="entry"):
        return self.provider.match(Description("pid$target", module, function, name))

    def names(self, *fields):
        return [f"{probe.module}`{probe.function}" for probe in self.match(*fields)]

    def explain(self, module, function, name="entry"):
        assert not self.match(module, function, name)
        return self.provider.explain(Description("pid$target", module, function, name))


@pytest.fixture
def running(spawn, request):
    def start(*command, **options):
        process = spawn(*command)
        process.stdout.readline()
        manager = context_of(process.pid, **options)
        context, said = manager.__enter__()
        request.addfinalizer(lambda: manager.__exit__(None, None, None))
        return Target(PidProvider(context), said)

    return start
