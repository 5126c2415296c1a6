// Each "// NAME" marks a line that a test probes.
#include <atomic>
#include <cstdio>
#include <cstdlib>
#include <string>
#include <thread>
#include <vector>

#define APART __attribute__((noinline))

struct Pair { long first, second; };
struct Mixed { int count; float weight; double price; };

volatile long sink, zero;
APART void use(long value) { sink = sink + value; }

static inline int square(int side)
{
	int area = side * side + zero;
	use(area); // inlined
	return area;
}

struct Ledger {
	std::string owner;
	long balance;

	APART long post(const std::vector<int> &amounts, int fee)
	{
		static int posts;
		long total = 0;

		use(fee);
		posts++;
		for (int amount : amounts) {
			long subtotal = total + amount;

			use(subtotal); // posting
			total = subtotal;
		}
		// blank
		balance += total;
		use(posts); // posted
		return balance;
	}
};

extern "C" APART long by_value(Pair pair, Mixed mixed, int last, double rate)
{
	use(pair.first + pair.second + mixed.count + last); // passed
	return sink + mixed.price * rate + mixed.weight;
}

extern "C" APART long shadows(int value)
{
	long outer = value + 1;

	use(outer);
	if (value) {
		use(outer); // outer
		long outer = value * 2 + zero;

		use(outer); // inner
	}
	return square(value) + square(value + 1);
}

extern "C" APART long loses(long seed)
{
	long early = sink * seed;

	use(early); // kept
	Pair half = { sink, sink };

	use(half.second * 3);
	use(half.first); // halved
	use(1); // lost
	return sink;
}

template <class T> APART long twice(T item)
{
	use((long)item); // generic
	return sink + sizeof(T);
}

std::atomic<long> turns;

APART void work(int rounds)
{
	for (int round = 0; round < rounds; round++) {
		use(round); // threaded
		turns++;
	}
}

int main(int count, char **words)
{
	Ledger ledger = { "Ada", 1000L * count };
	std::vector<std::thread> threads;
	int rounds = 100 * count;

	ledger.post({ 60 * count, 70, 80 }, 5 * count);
	by_value({ count, 22L * count }, { 3 * count, 0.5f * count, 1.0 * count }, 4 * count, count);
	shadows(7 * count);
	loses(count);
	twice<int>(8 * count);
	twice<Pair *>(nullptr == words ? nullptr : (Pair *)16);
	for (int n = 0; n < 8; n++)
		threads.emplace_back(work, rounds);
	for (auto &thread : threads)
		thread.join();
	printf("turns %ld\n", turns.load());
}
