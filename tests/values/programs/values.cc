// Holds one of each library type, and prints what it holds as `name: value`.
#include <array>
#include <cstdio>
#include <cstring>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#define PROBED extern "C" __attribute__((noinline))
#define KEEP(value) asm volatile("" : : "r"(value) : "memory")

struct Item {
	std::string name;
	int count;
	double price;
};

struct Named {
	std::string label = "base label";
	int id = 1;
};

struct Counted {
	long uses = 22;
};

struct Widget : Named, Counted {
	int id = 2;
};

struct Root {
	std::string origin = "shared root";
	virtual ~Root() {}
};

struct Left : virtual Root {
	int left = 3;
};

struct Right : virtual Root {
	int right = 4;
};

struct Diamond : Left, Right {
	int own = 5;
};

struct Link {
	int number;
	std::shared_ptr<Link> next;
};

struct Closer {
	long *closed = nullptr;
	void operator()(Item *item) const { delete item; }
};

namespace mine {
template <class T> struct vector {
	T x, y;
};
}

struct Shop {
	std::string empty, brief = "pear", lengthy = "a name too long to lie inside the string";
	std::string huge = std::string(1000, 'x'), odd = std::string("a\"\n\033\0z", 6);
	std::string_view view = std::string_view(lengthy).substr(2, 4), no_view;
	std::wstring wide = L"wide";
	std::vector<int> none, numbers = {10, -20, 30}, many = std::vector<int>(1000, 7);
	std::vector<double> reals = {0.5, -2.25};
	std::vector<bool> flags = {true, false, true};
	std::vector<std::string> words = {"one", "the second word is a long one"};
	std::vector<std::vector<short>> grid = {{1, 2}, {}, {3}};
	std::vector<Item> items = {{"fig", 3, 1.5}, {"plum", 4, 0.25}};
	std::array<long, 3> triple = {7, 8, 9};
	std::array<int, 1> single = {6};
	std::span<int> part = std::span(numbers).subspan(1);
	std::span<long, 3> fixed = triple;
	std::unique_ptr<Item> owned = std::make_unique<Item>(Item{"kiwi", 5, 2.5}), unowned;
	std::unique_ptr<Item, Closer> closing{new Item{"lime", 6, 3.5}};
	std::shared_ptr<std::string> shared = std::make_shared<std::string>("shared text");
	std::optional<int> some = 42, nothing;
	std::optional<std::string> nickname = "nick";
	Widget widget;
	Diamond diamond;
	Right &side = diamond;
	int &first = numbers[0];
	std::shared_ptr<Link> ring = std::make_shared<Link>();
	mine::vector<int> own = {1, 2};
	float ratio = 0.1f;
	long double precise = 1.25L;
};

struct Damaged {
	std::vector<int> backwards = {1, 2, 3}, wild = {1, 2, 3};
	std::string_view endless;
	int sound = 9;
};

std::string motto = "a global string";
std::vector<long> totals = {100, 200};
double rate = 2.75;

PROBED void visit(Shop *shop, Damaged *damaged) { KEEP(shop); KEEP(damaged); }

PROBED void refer(const std::string &text, const std::vector<int> &numbers, int &count, Item &item)
{
	KEEP(&text); KEEP(&numbers); KEEP(&count); KEEP(&item);
}

template <class T> static void overwrite(T &value, unsigned word, unsigned long with)
{
	std::memcpy(reinterpret_cast<char *>(&value) + 8 * word, &with, 8);
}

int main()
{
	auto *shop = new Shop;
	auto *damaged = new Damaged;

	shop->ring->next = shop->ring;
	overwrite(damaged->backwards, 1, reinterpret_cast<unsigned long>(damaged->backwards.data() - 1));
	for (unsigned word = 0; word < 3; word++)
		overwrite(damaged->wild, word, word ? 0x1c : 0x10);
	damaged->endless = std::string_view(motto.data(), 1ul << 60);
	visit(shop, damaged);
	refer(shop->lengthy, shop->numbers, shop->items[0].count, shop->items[1]);

	std::printf("own strings: [%s] %s %s %s %zu %zu %c\n", shop->empty.c_str(), shop->brief.c_str(),
		    shop->lengthy.c_str(), std::string(shop->view).c_str(), shop->huge.size(),
		    shop->odd.size(), shop->brief[1]);
	std::printf("own lengths: %zu %zu %zu %zu %zu %zu %zu\n", shop->none.size(), shop->many.size(),
		    shop->items.size(), shop->triple.size(), shop->part.size(), shop->fixed.size(),
		    shop->flags.size());
	std::printf("own elements: %d %s %d %s %ld %d %ld %d %d\n", shop->numbers[1],
		    shop->words[1].c_str(), shop->grid[2][0], shop->items[1].name.c_str(), shop->triple[2],
		    shop->part[1], shop->fixed[0], bool(shop->flags[1]), bool(shop->flags[2]));
	std::printf("own pointers: %s %d %s %d %d\n", shop->owned->name.c_str(), shop->closing->count,
		    shop->shared->c_str(), !shop->unowned, shop->owned != nullptr);
	std::printf("own optionals: %d %s %d %d\n", *shop->some, shop->nickname->c_str(), !shop->nothing,
		    shop->some ? 1 : 0);
	std::printf("own bases: %s %ld %d %d %s %s\n", shop->widget.label.c_str(), shop->widget.uses,
		    shop->widget.id, shop->widget.Named::id, shop->diamond.origin.c_str(),
		    shop->side.origin.c_str());
	std::printf("own floats: %.3f %g %.2Lf %e %.2f\n", shop->ratio, shop->reals[1], shop->precise,
		    shop->items[0].price, rate);
	std::printf("own globals: %s %ld\n", motto.c_str(), totals[1]);
	std::printf("own references: %s %d %d %s %d\n", shop->lengthy.c_str(), shop->numbers[2],
		    shop->items[0].count + 1, shop->items[1].name.c_str(), shop->first);
}
