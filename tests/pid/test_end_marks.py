"""A symbol that marks the end of the code is no function, whatever its type says."""

from tests.pid.support import address_of, analysis_of

SOURCE = r"""
int main(void) { return 0; }
__asm__(".section marked,\"ax\"; .type unsized,%function; unsized: ret\n"
        ".type the_end,%function; the_end: .text");
"""


def test_what_follows_the_code_is_not_taken_for_a_function(build):
    with analysis_of(build(SOURCE)) as analysis:
        first, end = (address_of(analysis, name) for name in ("unsized", "the_end"))

        assert analysis.code.function(first).end == end
        assert analysis.code.function(end) is None
