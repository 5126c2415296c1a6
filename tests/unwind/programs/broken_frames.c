/* Stacks that cannot be walked to their end, and code that is in no file. For x86-64. */
#include <signal.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#define KEEP __attribute__((noipa))
#define STAY() __asm__ volatile("" : : : "memory")

KEEP void mark(void) { STAY(); }

/* Calls mark() with a frame pointer of the caller's choice, on which its CFA claims to rest. */
void with_frame_pointer(void *pointer);
__asm__(".globl with_frame_pointer\n.type with_frame_pointer,@function\nwith_frame_pointer:\n"
	".cfi_startproc\npush %rbp\nmov %rdi,%rbp\n.cfi_def_cfa %rbp,16\n.cfi_offset %rbp,-16\n"
	"call mark\n.globl after_mark\nafter_mark: pop %rbp\nret\n.cfi_endproc\n"
	".size with_frame_pointer,.-with_frame_pointer");
extern char after_mark[];

KEEP void cycle(void)
{
	void *a[2], *b[2] = {a, after_mark};
	a[0] = b, a[1] = after_mark;
	with_frame_pointer(a);
}

KEEP void returns_to_data(void)
{
	static int data;
	void *record[2] = {0, &data};
	with_frame_pointer(record);
}

KEEP void run_generated(const char *code, unsigned size)
{
	void *page = mmap(0, 4096, PROT_READ | PROT_WRITE | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	memcpy(page, code, size);
	((void (*)(void (*)(void)))page)(mark);
	STAY();
}

KEEP void crashed(int signal) { mark(); _exit(0); }
KEEP void calls_nothing(void (*function)(void)) { function(); STAY(); }

int main(void)
{
	/* push %rbp; mov %rsp,%rbp; call *%rdi; pop %rbp; ret */
	static const char framed[] = "\x55\x48\x89\xe5\xff\xd7\x5d\xc3";
	/* push %rbp; xor %ebp,%ebp; call *%rdi; pop %rbp; ret */
	static const char frameless[] = "\x55\x31\xed\xff\xd7\x5d\xc3";

	cycle();
	returns_to_data();
	with_frame_pointer((void *)0x1000);
	run_generated(framed, sizeof(framed));
	run_generated(frameless, sizeof(frameless));
	signal(SIGSEGV, crashed);
	calls_nothing(NULL);
	return 1;
}
