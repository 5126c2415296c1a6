"""JSON's fast lane gives the same bytes as the events do, one by one."""

import io

import pytest

from dtl.config.options import Options
from dtl.output.jsonlines import JsonWriter
from dtl.recording.report import Report
from tests.support.running import dtl

PROGRAM = r"""
struct point { int x; double y; char name[4]; } point = {-1, 2.5, "a\xff"};
void take(const char *text, long number, struct point *where) {}
int main(void)
{
    const char *texts[] = {"a", "100% \"q\" \\ \n\x1b", "bad\xff\xc3", "\xe2\x80\xa8\xc3\xa9", ""};
    for (long n = 0; n < 50; n++)
        take(texts[n % 5], n % 2 ? -n : n << 57, &point);
}
"""
SCRIPT = r"""
    pid$target:a.out:take:entry { printf("%s %5d%% %x\n", copyinstr(arg0), arg1, (uint64_t)arg1); }
    pid$target:a.out:take:entry /arg1 < 0/ { ustack(); ufunc(uregs[R_PC]); trace(args[2]->y); }
    pid$target:a.out:take:return, pid$target:a.out:main:entry {}
    pid$target:a.out:take:entry /arg1 > 0/ { print(*args[2]); trace(args[2]->name); }
"""


@pytest.mark.kernel
def test_both_ways_give_the_same_bytes(build, tmp_path):
    recording = tmp_path / "run.dtl"
    dtl("-n", SCRIPT, "-c", build(PROGRAM, "-g", name="100%d"), "--record", recording)

    def written(direct):
        writer = JsonWriter(stream := io.BytesIO())
        with Report([str(recording)], Options(), print) as report:
            events = list(report.events(writer if direct else None))
        for event in events:
            writer.write(event)
        return len(events), stream.getvalue()

    (by_lane, fast), (by_event, slow) = written(True), written(False)
    assert (by_lane, by_event) == (0, 150) and fast == slow
