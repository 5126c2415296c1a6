/*
 * A target with COUNT functions, named tiny_N. For each line of input it calls them all, and
 * prints how many of them start with something other than their own code: a breakpoint.
 */
#include <stdio.h>

#define QUOTED(text) #text
#define EXPANDED(macro) QUOTED(macro)
#define FUNCTION_BYTES 16

asm(".macro tiny\n"
    "	.balign " EXPANDED(FUNCTION_BYTES) "\n"
    "	.type tiny_\\@, %function\n"
    "tiny_\\@:\n"
    "	.cfi_startproc\n"
    "	nop\n"
    "	ret\n"
    "	.cfi_endproc\n"
    "	.size tiny_\\@, . - tiny_\\@\n"
    ".endm\n"
    ".pushsection .text\n"
    ".balign " EXPANDED(FUNCTION_BYTES) "\n"
    "all_code:\n"
    ".rept " EXPANDED(COUNT) "\n"
    "	tiny\n"
    ".endr\n"
    ".popsection\n");

extern volatile const unsigned char all_code[][FUNCTION_BYTES];

int main(void)
{
	unsigned char own = all_code[0][0];
	char line[64];

	setlinebuf(stdout);
	while (fgets(line, sizeof line, stdin)) {
		int changed = 0;

		for (int n = 0; n < COUNT; n++) {
			changed += all_code[n][0] != own;
			((void (*)(void))all_code[n])();
		}
		printf("%d\n", changed);
	}
	return 0;
}
