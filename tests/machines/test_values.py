"""C++'s values as parameters and results, and print()'s walk inside a loop, in one run."""

import pytest

from tests.support.running import dtl

pytestmark = pytest.mark.kernel

PROGRAM = """
#include <optional>
#include <string>
#include <string_view>
#include <vector>
using Rows = std::vector<std::vector<std::string>>;
__attribute__((noipa)) std::string join(std::string_view first, const Rows &rows)
{
    return std::string(first) + rows[1][0];
}
__attribute__((noipa)) std::optional<long> size(const std::string &text) { return text.size(); }
int main() { return *size(join("one", {{"a", "b"}, {"two"}})) != 6; }
"""
SCRIPT = """
pid$target:a.out:join:entry {
    printf("%s\\n", args[0]);
    for (this->i = 0; this->i < lengthof(args[1]); this->i++)
        print(args[1][this->i]);
}
pid$target:a.out:join:return { printf("%s\\n", args[1]); }
pid$target:a.out:size:return { print(args[1]); }
"""


def test_strings_vectors_and_results(build, tmp_path):
    (source := tmp_path / "joining.cc").write_text(PROGRAM)

    result = dtl("-qn", SCRIPT, "-c", build(source, "-std=c++17", "-g", "-O1"))

    assert result.lines == [
        "one",
        '(std::vector<std::string>){"a", "b"}',
        '(std::vector<std::string>){"two"}',
        "onetwo",
        "(std::optional<long int>)6",
    ]
    assert result.err == ""
