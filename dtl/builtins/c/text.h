/*
 * Strings. Each is named by its offset in the firing's memory, and `to` is always a fresh one.
 * text_support.h defines these.
 */
#ifndef DTL_TEXT_H
#define DTL_TEXT_H

#include "script.h"

/* At most `most` characters. Not 0 if the address is bad. */
DTL_IMPORT(dtl_read_text, struct dtl_firing *f, u64 to, u64 address, u64 most, u64 from_user);
DTL_IMPORT(dtl_strlen, struct dtl_firing *f, u64 text);
/* Below, at or above 0. NULL comes before "". */
DTL_IMPORT(dtl_compare, struct dtl_firing *f, u64 left, u64 right);
/* A negative `start` gives NULL. */
DTL_IMPORT(dtl_slice, struct dtl_firing *f, u64 to, u64 text, s64 start, u64 most);
DTL_IMPORT(dtl_substr, struct dtl_firing *f, u64 to, u64 text, s64 start, s64 count);
DTL_IMPORT(dtl_strjoin, struct dtl_firing *f, u64 to, u64 left, u64 right);
/* `step` is 1 or -1. Gives -1 if there is no match. */
DTL_IMPORT(dtl_index, struct dtl_firing *f, u64 text, u64 wanted, s64 start, s64 step);
DTL_IMPORT(dtl_strtok, struct dtl_firing *f, u64 to, u64 text, u64 separators);
/* `slash` is the string "/". */
DTL_IMPORT(dtl_basename, struct dtl_firing *f, u64 to, u64 text, u64 slash);
DTL_IMPORT(dtl_dirname, struct dtl_firing *f, u64 to, u64 text, u64 slash);
/* It works in `text`, and spoils it. */
DTL_IMPORT(dtl_cleanpath, struct dtl_firing *f, u64 to, u64 text);
/* Changes the case of the letters from `first`, which is 'a' or 'A'. */
DTL_IMPORT(dtl_change_case, struct dtl_firing *f, u64 to, u64 text, u64 first);
DTL_IMPORT(dtl_lltostr, struct dtl_firing *f, u64 to, u64 number, u64 base);
enum dtl_address_form { DTL_IPV4, DTL_IPV6, DTL_IPV6_OR_IPV4 };
/* The address is in the first 4 or 16 bytes at the offset `bytes`. */
DTL_IMPORT(dtl_inet_ntop, struct dtl_firing *f, u64 to, u64 bytes, u64 form);
/* The first `count` of 32 bytes at that offset, in hexadecimal with colons. */
DTL_IMPORT(dtl_link_ntop, struct dtl_firing *f, u64 to, u64 bytes, u64 count);
/* The running process's arguments, with spaces between them. Not 0 if they cannot be read. */
DTL_IMPORT(dtl_arguments, struct dtl_firing *f, u64 to);

#endif
