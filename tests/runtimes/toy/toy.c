/*
 * Toy: a small runtime with the habits of real ones. `toy FILE` runs the first function of:
 *
 *     def NAME        begins a function; each further line is one statement
 *     call NAME       calls it in the same run of the interpreter
 *     native NAME     calls it through C
 *     plugin NAME     calls it through ./plugin.so, which is loaded only then
 *     thread NAME     runs it in a new thread, and waits
 *     fork NAME       runs it in a child, and waits
 *     rename NAME     gives it a new name, as if it were freed and its address reused
 *     wreck HOW       makes the frame's caller `itself`, or `garbage`, for one mark
 *     mark            calls mark(), and prints the stack as Toy itself knows it
 *     spin, wait      uses 50 ms of CPU time; reads a line
 *
 * A function whose name begins with `jit` has one call, and is compiled to x86-64 code that keeps
 * no frame pointer.
 */
#include <dlfcn.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define KEEP __attribute__((noipa))

struct function {
	long serial; /* changes whenever the name does */
	long first_line;
	char name[48], file[64];
};

struct frame {
	struct frame *caller;
	struct function *function;
	long statement; /* counted from the function's first line */
	void *run; /* an address in the native frame of toy_eval that runs this frame */
};

/* A compiled function. The heap is a row of these. */
struct stub {
	unsigned char code[48];
	struct function *function;
	long frame_bytes;
};

const long toy_version = VERSION;
struct stub *toy_heap;
long toy_top_offset; /* of `top` from the thread pointer */

static __thread struct frame *volatile top;
static __thread char known[4096][128]; /* the stack, kept apart from what a tracer reads */
static __thread int depth;
static struct { char verb[16], name[48]; struct function function; } lines[4096];
static long serials;

KEEP void toy_eval(struct function *function);

static struct function *find(const char *name)
{
	for (int n = 1;; n++)
		if (!strcmp(lines[n].verb, "def") && !strcmp(lines[n].name, name))
			return &lines[n].function;
}

static void note(struct function *function, long statement)
{
	sprintf(known[depth - 1], "%s:%ld", function->name, function->first_line + statement);
}

KEEP void mark(void)
{
	for (int n = depth; n--;)
		printf("%s%s", known[n], n ? " " : "\n");
	fflush(stdout);
}

KEEP void spin(void)
{
	for (clock_t start = clock(); clock() - start < CLOCKS_PER_SEC / 20;)
		for (volatile int n = 0; n < 100000; n++)
			;
}

static void run(struct function *function)
{
	struct stub *stub = &toy_heap[function->first_line];
	/* sub $N, %rsp; call *%rsi; add $N, %rsp; ret */
	unsigned char n = 8 + 16 * (function->first_line % 7);
	unsigned char code[] = { 0x48, 0x83, 0xec, n, 0xff, 0xd6, 0x48, 0x83, 0xc4, n, 0xc3 };

	if (strncmp(function->name, "jit", 3))
		return toy_eval(function);
	*stub = (struct stub){ .function = function, .frame_bytes = n };
	memcpy(stub->code, code, sizeof(code));
	depth++;
	note(function, 1);
	((void (*)(void *, void *))stub)(find(lines[function->first_line + 1].name), run);
	depth--;
}

KEEP void through_c(struct function *function)
{
	strcpy(known[depth++], "through_c");
	run(function);
	depth--;
}

static void *begin_thread(void *function)
{
	run(function);
	return NULL;
}

static void execute(const char *verb, const char *name)
{
	struct frame *caller = top->caller;
	pthread_t thread;

	if (!strcmp(verb, "call")) {
		run(find(name));
	} else if (!strcmp(verb, "native")) {
		through_c(find(name));
	} else if (!strcmp(verb, "plugin")) {
		void (*call)(void *, void *) = dlsym(dlopen("./plugin.so", RTLD_NOW), "through_plugin");

		strcpy(known[depth++], "through_plugin");
		call(find(name), run);
		depth--;
	} else if (!strcmp(verb, "thread")) {
		pthread_create(&thread, NULL, begin_thread, find(name));
		pthread_join(thread, NULL);
	} else if (!strcmp(verb, "fork")) {
		if (!fork()) {
			run(find(name));
			_exit(0);
		}
		wait(NULL);
	} else if (!strcmp(verb, "rename")) {
		strcat(find(name)->name, "_new");
		find(name)->serial = ++serials;
	} else if (!strcmp(verb, "wreck")) {
		top->caller = strcmp(name, "itself") ? (void *)8 : top;
		mark();
		top->caller = caller;
	} else if (!strcmp(verb, "mark")) {
		mark();
	} else if (!strcmp(verb, "spin")) {
		spin();
	} else {
		getchar();
	}
}

static void push(struct function *function, void *run)
{
	struct frame *frame = malloc(sizeof(*frame));

	*frame = (struct frame){ top, function, 0, run };
	__sync_synchronize();
	top = frame;
	depth++;
}

KEEP void toy_eval(struct function *function)
{
	char run;

	for (push(function, &run); top && top->run == &run;) {
		struct frame *frame = top;
		__auto_type line = &lines[frame->function->first_line + ++frame->statement];

		note(frame->function, frame->statement);
		if (!*line->verb || !strcmp(line->verb, "def")) {
			top = frame->caller;
			depth--;
			free(frame);
		} else if (!strcmp(line->verb, "call") && strncmp(line->name, "jit", 3)) {
			push(find(line->name), &run);
		} else {
			execute(line->verb, line->name);
		}
	}
}

int main(int argc, char **argv)
{
	FILE *source = fopen(argv[1], "r");
	char text[128];

	for (int n = 1; fgets(text, sizeof(text), source); n++) {
		sscanf(text, "%15s %40s", lines[n].verb, lines[n].name);
		lines[n].function = (struct function){ ++serials, n };
		strcpy(lines[n].function.name, lines[n].name);
		snprintf(lines[n].function.file, sizeof(lines[n].function.file), "%s", argv[1]);
	}
	toy_top_offset = (char *)&top - (char *)__builtin_thread_pointer();
	toy_heap = mmap(NULL, 4096 * sizeof(*toy_heap), PROT_READ | PROT_WRITE | PROT_EXEC,
			MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	run(&lines[1].function);
	return 0;
}
