// Returns structs in each way that the convention has, and prints them as `own name: value`.
#include <cstdio>
#include <optional>
#include <string>
#include <string_view>

#define PROBED __attribute__((noinline))

struct Pair {
	int low;
	short middle;
	long high;
};

struct Mixed {
	double weight;
	long count;
};

PROBED Pair make_pair(int n) { return {n, short(-n), n * 1000L}; }
PROBED Pair pass_pair(int n) { return make_pair(n * 1); }
PROBED Mixed make_mixed(int n) { return {n / 2.0, n + 1}; }
PROBED std::optional<int> make_optional(int n) { return n ? std::optional(n) : std::nullopt; }
PROBED std::string_view make_view(int n) { return std::string_view("a longer text").substr(2, n); }
PROBED std::string make_text(int n) { return std::string(n, 'y'); }

int main(int count, char **)
{
	Pair pair = pass_pair(count + 6);
	std::string text = make_text(count + 2);

	std::printf("own pair: %d %d %ld\n", pair.low, pair.middle, pair.high);
	std::printf("own passed: %ld\n", pair.high);
	std::printf("own mixed: %ld\n", make_mixed(count + 6).count);
	std::printf("own optional: %d\n", *make_optional(count + 1));
	std::printf("own view: %s\n", std::string(make_view(count + 3)).c_str());
	std::printf("own text: %s %zu\n", text.c_str(), text.size());
}
