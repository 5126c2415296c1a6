/* Hand-written functions with data among their instructions. The data would decode as code. */
#include <stdio.h>
#include <string.h>

#define FUNCTION(name, body) \
	asm(".text\n.globl " #name "\n.type " #name ", %function\n" #name ":\n" body \
	    "\n.size " #name ", . - " #name)

#ifdef __x86_64__
FUNCTION(skips, "jmp 1f; skipped: .byte 0x90, 0x50, 0xc3, 0x90, 0x90, 0xc3, 0x55, 0xc3;"
		"1: mov skipped(%rip), %rax; ret");
FUNCTION(trails, "lea 1f(%rip), %rax; mov (%rax), %rax; ret; 1: .quad 0xc390c390c390c390");
FUNCTION(aborts, "test %rdi, %rdi; js 2f; mov 1f(%rip), %rax; ret;"
		 "2: call *%rsi; 1: .quad 0xc3c3c39090909090");
FUNCTION(tabled, "lea 1f(%rip), %rax; movslq (%rax, %rdi, 4), %rdx; add %rdx, %rax; jmp *%rax;"
		 "1: .long 2f - 1b, 3f - 1b; 2: mov $20, %eax; ret; 3: mov $30, %eax; ret");
/* A five-byte nop while the red zone is in use, and a nop's opcode that is an exchange. */
FUNCTION(fragile, "mov %rdi, -8(%rsp); .byte 0x0f, 0x1f, 0x44, 0, 0; mov -8(%rsp), %r8;"
		  "xor %eax, %eax; xchg %r8, %rax; ret");
#else
FUNCTION(skips, "b 1f; skipped: .quad 0xd65f03c0d503201f; 1: ldr x0, skipped; ret");
FUNCTION(trails, "adr x0, 1f; ldr x0, [x0]; ret; 1: .quad 0xd65f03c0d503201f");
FUNCTION(aborts, "tbnz x0, 63, 2f; ldr x0, 1f; ret; 2: blr x1; 1: .quad 0xd65f03c0d503201f");
FUNCTION(tabled, "adr x1, 1f; ldrsw x2, [x1, x0, lsl 2]; add x1, x1, x2; br x1;"
		 "1: .long 2f - 1b, 3f - 1b; 2: mov x0, 20; ret; 3: mov x0, 30; ret");
FUNCTION(fragile, "mov x1, x0; nop; mov x0, x1; ret");
#endif

long skips(void), trails(void), aborts(long), tabled(long), fragile(long);

int main(void)
{
	for (long n = 0; n < 4; n++) {
		printf("got skips %ld\n", skips());
		printf("got trails %ld\n", trails());
		printf("got aborts %ld\n", aborts(n));
		printf("got tabled %ld\n", tabled(n & 1));
		printf("got fragile %ld\n", fragile(n + 500));
	}
	return 0;
}
