/* host CYCLES CALLS PLUGIN...: for each line of input, loads, calls and unloads each in turn. */
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>

__attribute__((noipa)) void mark(void) { __asm__ volatile(""); }

__attribute__((noipa)) void *use(const char *path, int calls)
{
	void *library = dlopen(path, RTLD_NOW);
	void (*run)(void (*)(void)) = dlsym(library, "run");

	for (int n = 0; n < calls; n++)
		run(mark);
	dlclose(library);
	return run;
}

int main(int count, char **words)
{
	puts("ready");
	fflush(stdout);
	while (getchar() != EOF) {
		void *last = NULL;
		int same_address = 1;

		for (int cycle = atoi(words[1]); cycle; cycle--) {
			for (int n = 3; n < count; n++) {
				void *at = use(words[n], atoi(words[2]));
				same_address &= !last || at == last;
				last = at;
			}
		}
		puts(same_address ? "same address" : "moved");
		fflush(stdout);
	}
	return 0;
}
