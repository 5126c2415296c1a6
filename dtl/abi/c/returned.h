/* How a uretprobe tells the unwinder of the frame that has just gone. */
#ifndef DTL_RETURNED_H
#define DTL_RETURNED_H

/* As have_regs: the probe is about a function that has returned to the PC. */
#define DTL_REGS_AFTER_RETURN 4
#define DTL_EXIT_TAKEN(f) ((f)->notes[0]) /* the address of its `ret` */

#endif
