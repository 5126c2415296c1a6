// Templates, lambdas, overloads, virtual calls and an exception. Each path ends in leaf().
#include <algorithm>
#include <functional>
#include <stdexcept>
#include <vector>

#define APART __attribute__((noinline))

volatile int sink;

extern "C" APART int leaf(int x) { return sink = sink + x; }

namespace ns {
struct Shape {
	virtual int area(int x) const = 0;
};

struct Widget : Shape {
	APART int draw(int x) const { return leaf(x + sink); }
	APART int draw(double x) const { return draw(static_cast<int>(x)); }
	int area(int x) const override { return draw(x) + 1; }
	int operator()(int x) const { return draw(x * 0.5) + 2; }
};

namespace {
inline int hidden(int x) { return leaf(x) * 3; }
}

template <typename T> APART T twice(T x) { return hidden(x) + hidden(x + 1); }
}

struct Guard {
	~Guard() { leaf(7); }
};

APART void thrower(int x)
{
	if (x)
		throw std::runtime_error("planned");
}

APART void guarded(int x)
{
	Guard guard;
	thrower(x);
}

int main(int argc, char **)
{
	ns::Widget widget;
	ns::Shape *volatile shape = &widget;
	sink = widget(argc) + shape->area(argc) + ns::twice<long>(argc);
	std::vector<int> items{2, argc};
	std::sort(items.begin(), items.end(), [](int a, int b) { return leaf(a) && a < b; });
	std::function<int(int)> wrapped = [&](int x) { return widget.draw(x) + 1; };
	sink = wrapped(argc);
	try {
		guarded(argc);
	} catch (const std::exception &) {
		sink = leaf(1) + 1;
	}
}
