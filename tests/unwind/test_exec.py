"""While execve loads a program, the thread's registers are still those of the one that is gone."""

import pytest

from tests.unwind.support import BY_STACK, count_stacks, is_whole, share_of

pytestmark = pytest.mark.kernel

IN_EXEC = ("[stack ends: the thread is in execve, between two programs]",)
AGAIN_AND_AGAIN = r"""
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

int main(int argc, char **argv)
{
	char left[16];

	sprintf(left, "%d", atoi(argv[1]) - 1);
	return atoi(left) ? execl(argv[0], argv[0], left, NULL) : 0;
}
"""


@pytest.mark.parametrize("linking", ["-pie", "-static"])
def test_a_sample_inside_execve_has_a_reason_of_its_own(build, linking):
    program = build(AGAIN_AND_AGAIN, "-O2", linking)
    stacks = count_stacks(f"profile-4999 /pid == $target/ {BY_STACK}", f"{program} 600")

    assert stacks[IN_EXEC] > 20
    assert share_of(stacks, lambda stack: is_whole(stack) or stack == IN_EXEC) > 0.98
