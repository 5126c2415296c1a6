/* Calls leaf() from anonymous code, which it names in a /tmp of its own. Needs a mount namespace. */
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/mount.h>
#include <unistd.h>

#ifdef __x86_64__
/* push %rbp; mov %rsp,%rbp; call *%rdi; pop %rbp; ret */
static const unsigned char CODE[] = {0x55, 0x48, 0x89, 0xe5, 0xff, 0xd7, 0x5d, 0xc3};
#else
/* stp x29,x30,[sp,-16]!; mov x29,sp; blr x0; ldp x29,x30,[sp],16; ret */
static const unsigned CODE[] = {0xa9bf7bfd, 0x910003fd, 0xd63f0000, 0xa8c17bfd, 0xd65f03c0};
#endif

__attribute__((noipa)) static void leaf(void) { __asm__ volatile("nop"); }

int main(void)
{
	char path[64];
	int all = PROT_READ | PROT_WRITE | PROT_EXEC;
	char *code = mmap(0, sizeof CODE, all, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	if (getpid() != 1 || mount("none", "/tmp", "tmpfs", 0, 0))
		return 1;
	memcpy(code, CODE, sizeof CODE);
	__builtin___clear_cache(code, code + sizeof CODE);
	puts("ready");
	fflush(stdout);
	getchar();

	snprintf(path, sizeof path, "/tmp/perf-%d.map", getpid());
	FILE *map = fopen(path, "w");
	fprintf(map, "%lx %zx made at run time\n", (unsigned long)code, sizeof CODE);
	fclose(map);
	((void (*)(void (*)(void)))code)(leaf);
	return 0;
}
