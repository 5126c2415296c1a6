#include <unistd.h>

__attribute__((constructor)) static void construct(void)
{
	(void)!write(1, "constructor\n", 12);
}

int plugin_work(int n)
{
	return n + 1;
}
