// Templates whose demangled names are awkward. Each is called twice, as two instances.
#include <string>

namespace shop {
template <class T> struct Box {
	T item;
	Box(T first) : item(first) {}
	template <class U> U get() const { return U(item); }
	template <class U> bool operator<(U other) const { return item < other; }
	template <class U> Box &operator<<(U) { return *this; }
	template <class U> int operator()(U) { return 1; }
};
template <class T> auto doubled(T n) -> decltype(n + n) { return n + n; }
template <class T> T apply_operator(T n) { return n; }
template <int A, int B> typename std::enable_if<(A > B), int>::type ordered() { return A; }
template <class F> int run(F f) { return f(1); }
template <class T> std::string label(T) { return ""; }
}

namespace {
template <class T> T hidden(T n) { return n; }
}

static int same(int n) { return n; }

int main()
{
	shop::Box<int> a(1);
	shop::Box<long> b(2);

	a.get<char>(), b.get<long>();
	(void)(a < 1), (void)(b < 2.0);
	a << 1, b << 'c';
	a(1), b("");
	shop::doubled(1), shop::doubled(1.0);
	shop::apply_operator(1), shop::apply_operator('c');
	shop::ordered<2, 1>(), shop::ordered<3, 1>();
	shop::run(same), shop::run([](int n) { return n; });
	shop::label(1), shop::label(a);
	hidden(1), hidden(1L);
}
