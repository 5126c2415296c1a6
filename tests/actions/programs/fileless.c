/* Passes note() an address in the vDSO, and one in anonymous code that a perf map names. */
#include <dlfcn.h>
#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>

volatile long sink;

__attribute__((noipa)) void note(void *address)
{
	sink = (long)address;
}

int main(void)
{
	void *vdso = dlopen("linux-vdso.so.1", RTLD_LAZY | RTLD_NOLOAD);
	char *code = mmap(NULL, 4096, PROT_READ | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	char path[64];
	FILE *map;

	snprintf(path, sizeof(path), "/tmp/perf-%d.map", getpid());
	map = fopen(path, "w");
	fprintf(map, "%lx 40 jitted\n%lx 40 never_run\n", (long)code, (long)code + 0x100);
	fclose(map);
	puts(path);
	fflush(stdout);
	getchar();
	note(dlsym(vdso, "__vdso_clock_gettime") ?: dlsym(vdso, "__kernel_clock_gettime"));
	note(code + 8);
	return 0;
}
