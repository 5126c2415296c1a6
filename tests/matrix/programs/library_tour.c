/* Runs a good deal of the C library, the same way every time. */
#include <regex.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static int by_text(const void *left, const void *right)
{
	return strcmp(*(char *const *)left, *(char *const *)right);
}

int main(void)
{
	FILE *out = fopen("/dev/null", "w");
	char *texts[200];
	regmatch_t match[3];
	regex_t pattern;

	regcomp(&pattern, "^([0-9]+)\\.(5|[1-3]+)e?.*x{1,2}", REG_EXTENDED);
	for (int n = 0; n < 200; n++) {
		texts[n] = malloc(40 + n * 37 % 1500);
		sprintf(texts[n], "%d.%de%d %#x %-8s", n * 7919 % 1000, n, n % 9, n, "text");
		if (n % 3 == 0)
			texts[n] = realloc(texts[n], 2000 + n);
	}
	qsort(texts, 200, sizeof(*texts), by_text);
	for (int n = 0; n < 200; n++) {
		if (n % 20 == 0 && !regexec(&pattern, texts[n], 3, match, 0))
			fprintf(out, "%5ld %g\n", (long)match[1].rm_eo, strtod(texts[n], NULL));
		fprintf(out, "%s %g\n", texts[n], strtod(texts[n], NULL));
		free(texts[n]);
	}
	regfree(&pattern);
	return fclose(out);
}
