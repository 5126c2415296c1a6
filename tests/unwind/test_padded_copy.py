"""A little code in a huge page is recognised from one page of it, when the process has gone."""

from dtl.binary.mappings import Mapping
from dtl.binary.moved_code import Sample, copied_code
from tests.matrix import builds
from tests.pid.support import address_of, analysis_of

HUGE_PAGE, PAGE, BIAS = 2 << 20, 4096, 1 << 40


def test_the_hot_code_of_bolts_hugify(tmp_path):
    program = builds.make(builds.named("gcc-c-O2-bfd-pie-symbols-plain-hugify"), tmp_path)
    with analysis_of(program.path) as analysis:
        module, address = analysis.module, address_of(analysis, "own_run")
        start = BIAS + (address & -HUGE_PAGE)
        mapping = Mapping(start, start + HUGE_PAGE, "r-xp", 0, 0, 0, "")
        sample = Sample(BIAS + address, module.read(address & -PAGE, PAGE))

        (found,) = copied_code(mapping, [module], sample.read, sample.places(mapping, [module]))

    assert (found.start, found.end, found.bias) == (mapping.start, mapping.end, BIAS)
