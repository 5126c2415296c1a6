/* Firing a probe whose context is a row of words, one or two to an argument; see sites.py. */
#ifndef DTL_SITES_H
#define DTL_SITES_H

#include "events.h"
#include "nesting.h"

#define MOST_WORDS 12 /* of arguments: the kernel's limit for tracepoints and for fentry */
#define RESULT MOST_WORDS /* its place in a site's arrays */
#define SITE_BY_COOKIE 0xffffffff

enum form { FORM_NONE, FORM_UNSIGNED, FORM_SIGNED, FORM_ADDRESS };

struct site {
	u64 address; /* of a function; 0 if the kernel hides it */
	u32 probe;
	u32 group;
	u32 needs;
	u8 words; /* of the context; 0 if no clause reads any */
	u8 count; /* of arguments */
	u8 on_return;
	u8 guarded;
	u8 slots[MOST_WORDS + 1]; /* as in struct enabling */
	u8 places[MOST_WORDS + 1]; /* in the context */
	u8 shifts[MOST_WORDS + 1]; /* the high bits of the word that are no part of the value */
	u8 forms[MOST_WORDS + 1];
};

/* A program is loaded for one site, or else for many, which their cookies tell apart. */
DTL_INLINE struct site *site_of(void *table, void *context)
{
	u32 row = DTL_CONST(site) == SITE_BY_COOKIE ? bpf_get_attach_cookie(context) : DTL_CONST(site);

	return bpf_map_lookup_elem(table, &row);
}

DTL_INLINE struct dtl_firing *begin_site(struct site *site, enum dtl_hook hook)
{
	if (!current_is_visible() || (site->guarded && dtl_refuse_nested(0)))
		return NULL;
	return begin_event(hook);
}

DTL_INLINE u64 *place_of(struct dtl_firing *f, struct site *site, int n)
{
	return &f->notes[site->places[n] & 15];
}

/* All ones if the form is that one, and else 0. A branch would multiply the verifier's work. */
DTL_INLINE u64 has_form(struct site *site, int n, enum form form)
{
	u64 differs = site->forms[n] ^ form;

	DTL_OPAQUE(differs);
	return (s64)(differs - 1) >> 63;
}

/* What argN gives: an integer is extended by its sign. */
DTL_INLINE u64 word_of(struct dtl_firing *f, struct site *site, int n)
{
	u64 shift = site->shifts[n] & 63, high = *place_of(f, site, n) << shift;

	return (high >> shift | (s64)high >> shift & has_form(site, n, FORM_SIGNED)) &
	       ~has_form(site, n, FORM_NONE);
}

/* What args[] and locals give. For a struct that is the address of its copy among the notes. */
DTL_INLINE u64 typed_value(struct dtl_firing *f, struct site *site, int n, u64 word, u64 notes)
{
	u64 address = notes + 8 * (site->places[n] & 15);

	return word ^ (word ^ address) & has_form(site, n, FORM_ADDRESS);
}

DTL_INLINE void take_arguments(struct dtl_firing *f, struct site *site, void *context)
{
	u64 words = site->words, notes;

	if (site->on_return)
		f->bad_args = 1;
	if (!words)
		return;
	/* The verifier loses track of a pointer that passes through memory. */
	DTL_SHARED(f->notes[DTL_NOTES - 1]) = (u64)f->notes;
	notes = DTL_SHARED(f->notes[DTL_NOTES - 1]);
	/* Plain loads would have to stay within the fewest arguments that any site has. */
	bpf_probe_read_kernel(f->notes, 8 * (words & 15), (u64)context);
#pragma unroll
	for (int n = 0; n < MOST_WORDS; n++) {
		u64 word;

		if (n >= site->count)
			break;
		word = word_of(f, site, n);
		f->typed[n] = typed_value(f, site, n, word, notes);
		offer(f, site, n, f->typed[n]);
		if (n < DTL_ARGS && !site->on_return)
			f->arg[n] = word;
	}
	if (site->on_return)
		set_argument(f, 1, word_of(f, site, RESULT));
}

DTL_INLINE void finish_site(struct dtl_firing *f, struct site *site)
{
	if (site->needs & DTL_NEEDS_USER_STACK && in_interrupt())
		f->bystander = 1;
	dtl_fire(f, site->probe, site->group);
	dtl_leave(f);
}

#endif
