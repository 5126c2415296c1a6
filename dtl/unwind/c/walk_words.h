/*
 * A stack is stored as a row of 64-bit words. Each frame begins with a word that has a tag, and
 * a length: the number of further words that belong to the frame.
 *
 * A native frame has tag 0 and length 0. Its word is a code address, in a form that means the
 * same in every process and for ever:
 *
 *     63      62        61..59   58..56   49..32   31..0
 *     exact   guessed   0        0        module   offset in the file
 *
 * Code in no file gets a module for each process and each 4 GiB of its addresses.
 *
 * The tag of a runtime's frame is the runtime's number. Its id stands for one function in one
 * process, and is 0 where frames of the runtime are missing. The further words say where in the
 * function the frame is, in a form that only the runtime understands.
 *
 *     63..62   61..59   58..56   55..0
 *     0        tag      length   id
 */
#ifndef DTL_WALK_WORDS_H
#define DTL_WALK_WORDS_H

#define WORD_EXACT (1ull << 63) /* not a return address, so it is not looked up at minus one */
#define WORD_GUESSED (1ull << 62)
#define WORD_TAG_SHIFT 59
#define WORD_LENGTH_SHIFT 56
#define WORD_BITS 50 /* of the module and the offset together */
#define WORD_MODULE_SHIFT 32
#define MODULE_SPAN (1ull << WORD_MODULE_SHIFT)
#define WORD_ID ((1ull << WORD_LENGTH_SHIFT) - 1)

#define WORD_TAGS 8
#define MOST_FRAME_WORDS 7 /* after the first */

/* With a tag, in a deferred walk: the end of the frames that one native frame stands for. */
#define WORD_BOUNDARY (1ull << 63)

#endif
