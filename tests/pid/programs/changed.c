/* Functions whose parameters and results a compiler is free to change. Run it with no arguments. */
#define LOCAL static __attribute__((noinline))
#define GLOBAL __attribute__((noinline))

struct pair { long first, second; };
struct mixed { double real; long whole; };
volatile long sink, one = 1;

LOCAL long dead(long unused, long size, long n) { return size * n; }
LOCAL long last(long n, long unused) { return n + sink * 0; }
LOCAL long promoted(long *p, long n) { return *p * n; }
LOCAL long split(struct pair *p, long n) { return p->first * n + p->second; }
LOCAL long constant(long k, long n) { return k * n; }
LOCAL long whole(long a, int b) { return a - b; }
GLOBAL long exported(long unused, long n) { return n + one; }
GLOBAL long stepped(long n) { n += 1; sink = n; return n; }

LOCAL long ignored(long a) { sink = a; return a * one * 3; }
LOCAL long foreseen(long a) { sink = a; return 42; }
LOCAL long inner(long a) { return a * one + 5; }
LOCAL long outer(long a) { sink = a; return inner(a + 1); }
LOCAL struct pair half(long a) { return (struct pair){ a + one, a * 5 * one }; }

LOCAL struct pair pair(long a) { return (struct pair){ a + one, a * 3 * one }; }
GLOBAL struct pair relayed(long a) { return pair(a + 1); }
GLOBAL struct mixed mixed(long a) { return (struct mixed){ a, a * one }; }
GLOBAL unsigned __int128 wide(long a) { return (unsigned __int128)(a * one) << 64 | 9; }

int main(void)
{
	long four = 4 * one;
	struct pair both = { 2 * one, 3 * one };
	unsigned __int128 number;

	sink = dead(5 * one, 4096 * one, 3 * one);
	sink = last(8 * one, 9 * one);
	sink = promoted(&four, 6 * one);
	sink = split(&both, 7 * one);
	sink = constant(11, 12 * one);
	sink = whole(9 * one, -2 * one);
	sink = exported(77 * one, 13 * one);
	sink = stepped(20 * one);
	ignored(7 * one);
	sink = foreseen(one);
	sink = outer(30 * one);
	sink = half(8 * one).second;
	both = relayed(9 * one);
	sink = both.first ^ both.second;
	sink = mixed(14 * one).whole;
	number = wide(15 * one);
	sink = number ^ number >> 64;
	return 0;
}
