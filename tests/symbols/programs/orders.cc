// Built twice, with and without -DSECOND, into the two units of one program.
#define APART __attribute__((noinline))

namespace shop {
enum class State { open, paid };
struct Customer;
struct Order {
	struct Item {
		int count;
		long price;
	} items[2];
	State state;
	Customer *customer;
	Order *next;
	long worth(int n) const { return items[n].count * items[n].price; }
};
}

extern volatile long sink;
long total(const shop::Order *order, int rounds);

#ifdef SECOND
namespace shop {
struct Customer {
	char name[12];
	short level;
};
Customer regular;
}

APART long note(long value) { return sink = sink + value; }

static inline long taxed(const shop::Order *order, int n)
{
	long worth = order->worth(n & 1);
	if (__builtin_expect(worth > 1000, 0))
		return note(worth) * 3 + note(n);
	return note(worth + n) + 1;
}

APART long total(const shop::Order *order, int rounds)
{
	long sum = 0;
	for (int n = 0; n < rounds; n++)
		sum += taxed(order, n);
	return sum;
}
#else
volatile long sink;
shop::Order first = {{{2, 5}, {3, 7}}, shop::State::paid, nullptr, nullptr};

static inline __attribute__((always_inline)) long both(int n)
{
	if (__builtin_expect(sink == 5, 0))
		return total(&first, 1) + first.worth(n & 1);
	return total(&first, n) + total(&first, n + 1);
}

int main(int argc, char **) { return both(argc) + both(2) == 0; }
#endif
