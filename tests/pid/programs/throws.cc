#include <cstdio>
#include <stdexcept>
#include <string>

volatile long sink;

namespace ns {
struct Widget {
	long width = 4;
	__attribute__((noinline)) long draw(int n) { return n + width + sink; }
	__attribute__((noinline)) long draw(const char *text) { return *text + width + sink; }
	__attribute__((noinline)) long operator[](int n) { return n * width + sink; }
};
}

struct Tidy {
	~Tidy() { sink = 0; }
};

extern "C" __attribute__((noinline)) long thrower(long n)
{
	if (n % 3 == 0)
		throw std::runtime_error("three");
	return n;
}

extern "C" __attribute__((noinline)) long passes(long n)
{
	Tidy tidy;
	return thrower(n) + 1;
}

extern "C" __attribute__((noinline)) long catches(long n)
{
	try {
		return passes(n);
	} catch (const std::exception &error) {
		return -error.what()[0];
	}
}

__attribute__((noinline)) std::string labelled(std::string text, long number)
{
	return text + char('0' + number);
}

int main(int count, char **words)
{
	ns::Widget widget;

	for (long n = 0; n < 9; n++)
		printf("got catches %ld\n", catches(n + sink));
	printf("%ld\n", widget.draw(count) + widget.draw(words[0]) * 0 + widget[count]);
	puts(labelled("number ", count + 6).c_str());
}
