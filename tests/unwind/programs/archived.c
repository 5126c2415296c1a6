/*
 * archived ARCHIVE OFFSET...: maps the library at each offset, as Android's loader does, and calls
 * its entry point with `mark`, at once and again for each line of input.
 */
#include <elf.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

typedef void entry_point(void (*mark)(void));

__attribute__((noipa)) void mark(void) { __asm__ volatile(""); }

static entry_point *load(int file, long start)
{
	char *base = mmap(0, 1 << 20, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	long page = getpagesize();
	Elf64_Ehdr header;
	Elf64_Phdr segment;

	if (pread(file, &header, sizeof header, start) != sizeof header)
		exit(1);
	for (int n = 0; n < header.e_phnum; n++) {
		if (pread(file, &segment, sizeof segment, start + header.e_phoff + n * sizeof segment) < 0)
			exit(1);
		if (segment.p_type == PT_LOAD)
			mmap(base + (segment.p_vaddr & -page), segment.p_filesz + segment.p_vaddr % page,
			     PROT_READ | (segment.p_flags & PF_X ? PROT_EXEC : 0), MAP_PRIVATE | MAP_FIXED,
			     file, start + (segment.p_offset & -page));
	}
	return (entry_point *)(base + header.e_entry);
}

int main(int count, char **words)
{
	int file = open(words[1], O_RDONLY);
	entry_point *entries[count];

	for (int n = 2; n < count; n++)
		entries[n] = load(file, atol(words[n]));
	do {
		for (int n = 2; n < count; n++)
			entries[n](mark);
		puts("ready");
		fflush(stdout);
	} while (getchar() != EOF);
	return 0;
}
