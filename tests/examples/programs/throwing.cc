#include <stdexcept>

struct Timeout {};

extern "C" __attribute__((noinline)) void parse() { throw std::runtime_error("bad"); }
extern "C" __attribute__((noinline)) void fetch() { throw Timeout(); }

int main()
{
	for (int i = 0; i < 10; i++) {
		try {
			i < 7 ? parse() : fetch();
		} catch (...) {
		}
	}
}
