/* Each line of input is a number of orders to take. A negative one goes on until the next line. */
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>

struct customer {
	const char *name;
	int visits;
};

struct order {
	long number;
	struct customer *customer;
};

static long taken;

void take_order(struct order *order)
{
	void *volatile receipt = malloc(48);

	free(receipt);
	order->customer->visits++;
}

void serve(long orders)
{
	struct customer customer = { "\033]0;title\007\033[2Jeve", 0 };

	while (orders--)
		take_order(&(struct order){ ++taken, &customer });
}

int main(int argc, char **argv)
{
	struct pollfd input = { 0, POLLIN };
	char line[32];

	setbuf(stdin, NULL);
	serve(argc > 1 ? atol(argv[1]) : 0);
	do {
		printf("taken %ld\n", taken);
		fflush(stdout);
		if (!fgets(line, sizeof line, stdin))
			return 0;
		if (atol(line) >= 0)
			serve(atol(line));
		else
			while (!poll(&input, 1, 1))
				serve(-atol(line));
	} while (1);
}
