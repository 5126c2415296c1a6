/*
 * moves WHAT MEMORY: copies code out of its file, and calls getppid 100 times through the copy,
 * at once and again for each line of input.
 *
 * WHAT is `part` or `all` to replace the original, or `copy` to run at another address.
 * MEMORY is `anonymous`, `writable`, `shared` or `private`; the last two are of a memfd.
 */
#define _GNU_SOURCE
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#define HOT __attribute__((noipa, section("hot")))
#define PAGE 4096ul

__asm__(".section hot,\"ax\"\n.balign 4096\n.subsection 1\n.balign 4096\n.text");
extern char __start_hot[], __stop_hot[], _init[], __etext[];

HOT static int inner(int (*callback)(void), int n)
{
	volatile char room[200];

	room[n] = 3;
	return callback() * 5 + room[n];
}

HOT static int outer(int (*callback)(void), int n) { return inner(callback, n) * 7 + n; }

static char *copy_of(char *code, size_t size, const char *memory)
{
	int protection = PROT_READ | PROT_EXEC | (strcmp(memory, "writable") ? 0 : PROT_WRITE);
	char *copy;

	if (!strcmp(memory, "shared") || !strcmp(memory, "private")) {
		int file = memfd_create("text", 0);

		if (write(file, code, size) != size)
			return MAP_FAILED;
		return mmap(0, size, protection, *memory == 's' ? MAP_SHARED : MAP_PRIVATE, file, 0);
	}
	copy = mmap(0, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	memcpy(copy, code, size);
	__builtin___clear_cache(copy, copy + size);
	return mprotect(copy, size, protection) ? MAP_FAILED : copy;
}

int main(int count, char **words)
{
	int all = !strcmp(words[1], "all");
	char *start = all ? (char *)((size_t)_init & -PAGE) : __start_hot;
	size_t size = ((all ? __etext : __stop_hot) - start + PAGE - 1) & -PAGE;
	char *copy = copy_of(start, size, words[2]);
	int (*entry)(int (*)(void), int);

	if (strcmp(words[1], "copy"))
		copy = mremap(copy, size, size, MREMAP_MAYMOVE | MREMAP_FIXED, start);
	if (copy == MAP_FAILED)
		return 1;
	entry = (void *)(copy + ((char *)outer - start));
	do {
		for (int n = 0; n < 100; n++)
			entry(getppid, n);
		printf("%p %p\n", copy, copy + size);
		fflush(stdout);
	} while (getchar() != EOF);
	return 0;
}
