/*
 * The routines of text.h. A loop over characters is a bpf_loop whose whole state is in the firing,
 * so it costs the verifier the same for any strsize. The firing's memory ends in one spare string,
 * because the verifier assumes that a whole string is read from wherever a read starts.
 */
#include "text.h"

#define STRSIZE DTL_CONST(strsize)
#define SLOT DTL_CONST(string_slot)
#define SCAN (&DTL_SCRIPT->scan)
#define MOST_STEPS (1 << 23)
#define PAGE 4096 /* the smallest */

#define GO_ON 0
#define STOP 1

DTL_INLINE u8 *text_at(struct dtl_firing *f, u64 offset)
{
	return DTL_AT(dtl_bound(offset, DTL_CONST(memory_bytes) - SLOT - 8));
}

DTL_INLINE u64 *state_of(u8 *text)
{
	return (u64 *)(text + SLOT);
}

DTL_INLINE u8 *cleared(struct dtl_firing *f, u64 offset)
{
	u8 *text = text_at(f, offset);

	bpf_probe_read_kernel(text, SLOT + 8, (u64)DTL_BLANK);
	return text;
}

DTL_INLINE u64 with_nul(u64 most)
{
	return dtl_bound(most, STRSIZE) + 1;
}

DTL_INLINE void start_scan(struct dtl_firing *f, u64 text, u64 other, s64 at, s64 step)
{
	SCAN->text = text, SCAN->other = other, SCAN->at = at, SCAN->step = step;
}

/* Calls `step` until it says STOP. The verifier takes 24 of the caller's 48 bytes of stack. */
DTL_INLINE void repeat(struct dtl_firing *f, void *step)
{
	bpf_loop(MOST_STEPS, step, &f, 0);
}

DTL_FUNCTION(dtl_read_text, struct dtl_firing *f, u64 to, u64 address, u64 most, u64 from_user)
{
	u64 page = address;
	u8 *text;

	if (!f)
		return 1;
	text = cleared(f, to);
	if (!from_user)
		return bpf_probe_read_kernel_str(text, with_nul(most), address) < 0;
	if (dtl_is_stand_in(f))
		return 1;
	/* The string helper cannot wait for a page, so bring in one more each time that it fails. */
	while (bpf_probe_read_user_str(text, with_nul(most), address) < 0) {
		if (DTL_READ_USER(&DTL_SCRIPT->word, 1, page))
			return 1;
		page = (page | (PAGE - 1)) + 1;
		if (++from_user > STRSIZE / PAGE + 3)
			return 1;
	}
	return 0;
}

DTL_FUNCTION(dtl_strlen, struct dtl_firing *f, u64 text)
{
	u8 *start;

	if (!f)
		return 0;
	start = text_at(f, text);
	return bpf_probe_read_kernel_str(start, STRSIZE + 1, (u64)start) - 1;
}

DTL_STATIC(dtl_compare_step, u64 n, struct dtl_firing **firing)
{
	struct dtl_firing *f = *firing;
	u64 left = *(u64 *)text_at(f, SCAN->text + 8 * n), right = *(u64 *)text_at(f, SCAN->other + 8 * n);

	if (left != right)
		SCAN->found = __builtin_bswap64(left) < __builtin_bswap64(right) ? -1 : 1;
	return left != right || !(left >> 56) ? STOP : GO_ON;
}

DTL_FUNCTION(dtl_compare, struct dtl_firing *f, u64 left, u64 right)
{
	u64 left_state, right_state;

	if (!f)
		return 0;
	SCAN->text = left, SCAN->other = right, SCAN->found = 0;
	repeat(f, DTL_CALLBACK(dtl_compare_step));
	left_state = *state_of(text_at(f, left)), right_state = *state_of(text_at(f, right));
	if (SCAN->found || (left_state | right_state) & DTL_UNSET)
		return SCAN->found;
	return right_state - left_state;
}

DTL_FUNCTION(dtl_slice, struct dtl_firing *f, u64 to, u64 text, s64 start, u64 most)
{
	u8 *result;

	if (!f)
		return 0;
	result = cleared(f, to);
	if (start < 0)
		*state_of(result) = DTL_NULL;
	else
		bpf_probe_read_kernel_str(result, with_nul(most), (u64)text_at(f, text + start));
	return 0;
}

/* As in Perl: negative numbers count from the end, and what lies outside the text is left out. */
DTL_FUNCTION(dtl_substr, struct dtl_firing *f, u64 to, u64 text, s64 start, s64 count)
{
	s64 length, end;

	if (!f)
		return 0;
	length = dtl_strlen(f, text);
	if (start < 0)
		start += length;
	end = count < 0 ? length + count : start + count;
	if (start < 0)
		start = 0;
	if (start >= length || end <= start)
		start = end = 0;
	return dtl_slice(f, to, text, start, end - start);
}

DTL_FUNCTION(dtl_strjoin, struct dtl_firing *f, u64 to, u64 left, u64 right)
{
	u64 length;

	if (!f)
		return 0;
	length = bpf_probe_read_kernel_str(cleared(f, to), STRSIZE + 1, (u64)text_at(f, left)) - 1;
	bpf_probe_read_kernel_str(text_at(f, to + length), with_nul(STRSIZE - length),
				  (u64)text_at(f, right));
	return 0;
}

/* `mark` is the last place at which a match could start. */
DTL_STATIC(dtl_index_step, u64 n, struct dtl_firing **firing)
{
	struct dtl_firing *f = *firing;
	u8 wanted;

	if (SCAN->at > SCAN->mark)
		return STOP;
	wanted = *text_at(f, SCAN->other + SCAN->other_at);
	if (!wanted) {
		SCAN->found = SCAN->at;
		return STOP;
	}
	if (*text_at(f, SCAN->text + SCAN->at + SCAN->other_at) == wanted)
		SCAN->other_at++;
	else
		SCAN->at += SCAN->step, SCAN->other_at = 0;
	return GO_ON;
}

DTL_FUNCTION(dtl_index, struct dtl_firing *f, u64 text, u64 wanted, s64 start, s64 step)
{
	s64 last, length;

	if (!f)
		return -1;
	start_scan(f, text, wanted, start, step);
	length = dtl_strlen(f, wanted);
	last = dtl_strlen(f, SCAN->text) - length;
	start = SCAN->at, step = SCAN->step;
	if (start < 0 && (step > 0 || !length))
		start = 0;
	if (start > last && (step < 0 || !length))
		start = last;
	if (last < 0)
		return -1;
	SCAN->at = start, SCAN->other_at = 0, SCAN->mark = last, SCAN->found = -1;
	repeat(f, DTL_CALLBACK(dtl_index_step));
	return SCAN->found;
}

/* `mark` is 1 to pass over the characters of the set, and 0 to pass over the others. */
DTL_STATIC(dtl_skip_step, u64 n, struct dtl_firing **firing)
{
	struct dtl_firing *f = *firing;
	u8 here = *text_at(f, SCAN->text + SCAN->at), member = *text_at(f, SCAN->other + SCAN->other_at);

	if ((s64)SCAN->at < 0 || !here)
		return STOP;
	if (member && member != here) {
		SCAN->other_at++;
		return GO_ON;
	}
	if (!member == SCAN->mark)
		return STOP;
	SCAN->at += SCAN->step, SCAN->other_at = 0;
	return GO_ON;
}

/* Moves the scan on, and gives where it stops: at either end of the text at the latest. */
DTL_INLINE s64 skip(struct dtl_firing *f, u64 members)
{
	SCAN->mark = members, SCAN->other_at = 0;
	repeat(f, DTL_CALLBACK(dtl_skip_step));
	return SCAN->at;
}

DTL_FUNCTION(dtl_strtok, struct dtl_firing *f, u64 to, u64 text, u64 separators)
{
	s64 start, end;

	if (!f)
		return 0;
	start_scan(f, text, separators, DTL_SCRIPT->token_at - 1, 1);
	start = skip(f, 1);
	end = skip(f, 0);
	DTL_SCRIPT->token_at = end + 1;
	return dtl_slice(f, to, text, end > start ? start : -1, end - start);
}

/* What a path comes to when nothing of it is left: "/" if it began so, and "." otherwise. */
DTL_INLINE u64 bare_path(struct dtl_firing *f, u64 to, u64 text)
{
	*cleared(f, to) = *text_at(f, text) == '/' ? '/' : '.';
	return 0;
}

DTL_FUNCTION(dtl_basename, struct dtl_firing *f, u64 to, u64 text, u64 slash)
{
	s64 last, before;

	if (!f)
		return 0;
	start_scan(f, text, slash, dtl_strlen(f, text) - 1, -1);
	last = skip(f, 1);
	before = skip(f, 0);
	return last < 0 ? bare_path(f, to, text) : dtl_slice(f, to, text, before + 1, last - before);
}

DTL_FUNCTION(dtl_dirname, struct dtl_firing *f, u64 to, u64 text, u64 slash)
{
	s64 last;

	if (!f)
		return 0;
	start_scan(f, text, slash, dtl_strlen(f, text) - 1, -1);
	skip(f, 1);
	skip(f, 0);
	last = skip(f, 1);
	return last < 0 ? bare_path(f, to, text) : dtl_slice(f, to, text, 0, last + 1);
}

/*
 * Reads at `at` and writes at `other_at`, each name with a slash after it. The name at hand starts
 * at `mark`, and nothing before `floor` can be taken back. `found` is set while one is.
 */
DTL_STATIC(dtl_cleanpath_step, u64 n, struct dtl_firing **firing)
{
	struct dtl_firing *f = *firing;
	u64 length = SCAN->other_at - SCAN->mark;
	u8 *name = text_at(f, SCAN->text + SCAN->mark), here;

	if (SCAN->found) {
		SCAN->mark = --SCAN->other_at;
		SCAN->found = SCAN->mark > SCAN->floor && *text_at(f, SCAN->text + SCAN->mark - 1) != '/';
		return GO_ON;
	}
	if (SCAN->at > SCAN->other)
		return STOP;
	here = *text_at(f, SCAN->text + SCAN->at++);
	*text_at(f, SCAN->text + SCAN->other_at++) = here ?: '/';
	if (here && here != '/')
		return GO_ON;
	if (length == 2 && name[0] == '.' && name[1] == '.') {
		SCAN->found = SCAN->mark > SCAN->floor;
		if (SCAN->found || SCAN->floor == 1)
			SCAN->other_at = SCAN->mark;
		else
			SCAN->floor = SCAN->other_at;
	} else if (length == 0 || (length == 1 && name[0] == '.')) {
		SCAN->other_at = SCAN->mark;
	}
	SCAN->mark = SCAN->other_at;
	return GO_ON;
}

DTL_FUNCTION(dtl_cleanpath, struct dtl_firing *f, u64 to, u64 text)
{
	u64 length, root;

	if (!f)
		return 0;
	length = dtl_strlen(f, text);
	root = *text_at(f, text) == '/';
	*SCAN = (struct dtl_scan){text, length, root, root, 1, root, root, 0};
	repeat(f, DTL_CALLBACK(dtl_cleanpath_step));
	DTL_FORGET();
	if (SCAN->other_at > root)
		return dtl_slice(f, to, SCAN->text, 0, SCAN->other_at - 1);
	*cleared(f, to) = root ? '/' : SCAN->other ? '.' : 0;
	return 0;
}

DTL_STATIC(dtl_case_step, u64 n, struct dtl_firing **firing)
{
	struct dtl_firing *f = *firing;
	u8 *here = text_at(f, SCAN->text + n);

	if (*here - SCAN->mark < 26)
		*here ^= 'a' ^ 'A';
	return *here ? GO_ON : STOP;
}

DTL_FUNCTION(dtl_change_case, struct dtl_firing *f, u64 to, u64 text, u64 first)
{
	if (!f)
		return 0;
	dtl_slice(f, to, text, 0, STRSIZE);
	SCAN->text = to, SCAN->mark = first;
	repeat(f, DTL_CALLBACK(dtl_case_step));
	return 0;
}

/* Numbers are written from their end, leftwards from `at` in the firing's digits. */
DTL_INLINE void start_digits(struct dtl_firing *f)
{
	SCAN->at = sizeof(DTL_SCRIPT->digits) - 1;
	DTL_SCRIPT->digits[sizeof(DTL_SCRIPT->digits) - 1] = 0;
}

DTL_INLINE void prepend(struct dtl_firing *f, u8 character)
{
	DTL_SCRIPT->digits[dtl_bound(--SCAN->at, sizeof(DTL_SCRIPT->digits) - 1)] = character;
}

DTL_INLINE u64 finish_digits(struct dtl_firing *f, u64 to)
{
	return dtl_slice(f, to, __builtin_offsetof(struct dtl_script, digits), SCAN->at, STRSIZE);
}

DTL_STATIC(dtl_digit_step, u64 n, struct dtl_firing **firing)
{
	struct dtl_firing *f = *firing;
	u64 digit = SCAN->found % SCAN->step;

	prepend(f, digit + (digit < 10 ? '0' : 'a' - 10));
	SCAN->found /= SCAN->step;
	return SCAN->found ? GO_ON : STOP;
}

DTL_IMPORT(dtl_prepend_number, struct dtl_firing *f, u64 number, u64 base);
DTL_FUNCTION(dtl_prepend_number, struct dtl_firing *f, u64 number, u64 base)
{
	if (!f)
		return 0;
	SCAN->found = number, SCAN->step = base;
	repeat(f, DTL_CALLBACK(dtl_digit_step));
	return 0;
}

/* Only decimal has a sign; octal and hexadecimal have C's prefixes. */
DTL_FUNCTION(dtl_lltostr, struct dtl_firing *f, u64 to, u64 number, u64 base)
{
	u64 negative = base == 10 && (s64)number < 0;

	if (!f)
		return 0;
	start_digits(f);
	dtl_prepend_number(f, negative ? -number : number, base);
	if (base == 16)
		prepend(f, 'x');
	if (base == 16 || (base == 8 && number))
		prepend(f, '0');
	if (negative)
		prepend(f, '-');
	return finish_digits(f, to);
}

DTL_INLINE void prepend_ipv4(struct dtl_firing *f, const u8 *bytes)
{
#pragma unroll
	for (int n = 3; n >= 0; n--) {
		dtl_prepend_number(f, bytes[n], 10);
		if (n)
			prepend(f, '.');
	}
}

/* A bit for each group in the first longest run of two or more that are zero. */
DTL_INLINE u64 zero_run(const u16 *groups)
{
	u64 zeros = 0, longest = 0, length = 1;

#pragma unroll
	for (int n = 0; n < 8; n++)
		zeros |= dtl_keep((u64)groups[n] - 1) >> 63 << n;
#pragma nounroll
	while (length < 8 && (zeros &= zeros >> 1))
		longest = zeros, length++;
	return (longest & -longest) * ((1 << length) - 1);
}

/* As inet_ntop(3) writes it. */
DTL_FUNCTION(dtl_inet_ntop, struct dtl_firing *f, u64 to, u64 bytes, u64 form)
{
	const u16 *groups;
	u64 run, count = 8;

	if (!f)
		return 0;
	groups = (const u16 *)DTL_AT(dtl_bound(bytes, DTL_CONST(memory_bytes) - 16));
	start_digits(f);
	if (form == DTL_IPV4) {
		prepend_ipv4(f, (const u8 *)groups);
		return finish_digits(f, to);
	}
	DTL_SHARED(SCAN->mark) = zero_run(groups);
	run = DTL_SHARED(SCAN->mark);
	if (run == 0x3f || (run == 0x1f && groups[5] == 0xffff)) {
		prepend_ipv4(f, (const u8 *)&groups[6]);
		if (form == DTL_IPV6_OR_IPV4)
			return finish_digits(f, to);
		prepend(f, ':');
		count = 6;
	} else if (run & 0x80) {
		prepend(f, ':');
	}
#pragma nounroll
	while (count--) {
		run = DTL_SHARED(SCAN->mark) >> count;
		if (!(run & 1))
			dtl_prepend_number(f, __builtin_bswap16(groups[count & 7]), 16);
		/* A run has one colon of its own, at its start. */
		if (count ? (DTL_SHARED(SCAN->mark) >> (count - 1) & 3) != 3 : run & 1)
			prepend(f, ':');
	}
	return finish_digits(f, to);
}

DTL_FUNCTION(dtl_link_ntop, struct dtl_firing *f, u64 to, u64 bytes, u64 count)
{
	const u8 *octets;

	if (!f)
		return 0;
	octets = DTL_AT(dtl_bound(bytes, DTL_CONST(memory_bytes) - 32));
	start_digits(f);
#pragma nounroll
	for (count = dtl_bound(count, 20); count--;) {
		dtl_prepend_number(f, octets[count & 31] & 15, 16);
		dtl_prepend_number(f, octets[count & 31] >> 4, 16);
		if (count)
			prepend(f, ':');
	}
	return finish_digits(f, to);
}

DTL_STATIC(dtl_space_step, u64 n, struct dtl_firing **firing)
{
	struct dtl_firing *f = *firing;
	u8 *here = text_at(f, SCAN->text + n);

	if (n >= SCAN->mark)
		return STOP;
	*here = *here ?: ' ';
	return GO_ON;
}

DTL_FUNCTION(dtl_arguments, struct dtl_firing *f, u64 to)
{
	u64 memory = DTL_KERNEL(u64, bpf_get_current_task() + DTL_OFFSET(task_struct, mm));
	u64 start = DTL_KERNEL(u64, memory + DTL_OFFSET(mm_struct, arg_start));
	u64 end = DTL_KERNEL(u64, memory + DTL_OFFSET(mm_struct, arg_end));

	if (!f || !memory || end <= start)
		return 1;
	SCAN->text = to, SCAN->mark = dtl_bound(end - start - 1, STRSIZE);
	if (DTL_READ_USER(cleared(f, to), dtl_bound(SCAN->mark, STRSIZE), start))
		return 1;
	repeat(f, DTL_CALLBACK(dtl_space_step));
	return 0;
}
