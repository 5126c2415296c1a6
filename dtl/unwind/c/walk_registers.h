/*
 * The walk numbers registers as DWARF does. The kernel keeps them in two other orders: that of
 * struct pt_regs, and that of the struct sigcontext which it puts on the stack for a signal.
 *
 * Beyond the first frame only REG_PC, REG_SP, REG_FP and REG_SPARE are recovered. The spare one is
 * the register on which glibc's lazy-binding resolver bases its frame. REG_UNUSED holds nothing of
 * value by then, so the fast path can write there what it has no use for.
 */
#ifndef DTL_WALK_REGISTERS_H
#define DTL_WALK_REGISTERS_H

#define REG_SLOTS 64 /* more than there are, and a power of two so that an index can be masked */

#ifdef DTL_AARCH64
enum { REG_UNUSED = 0, REG_SPARE = 19, REG_FP = 29, REG_LINK = 30, REG_SP = 31, REG_PC = 32 };

/* From a signal frame's SP to its registers: a siginfo, and the first part of a ucontext. */
#define SIGNAL_CONTEXT_AT (128 + 184)

/* All three orders are the same. */
#define COPY_REGISTERS(to, from, order) \
	_Pragma("unroll") for (int n_ = 0; n_ <= REG_PC; n_++) (to)[n_] = (from)[n_]
#define SIGNAL_SP REG_SP

/* The code of the system call that ends a signal's handler. */
#define SIGRETURN 0xd4000001d2801168ull
#define SIGRETURN_BYTES 8
#else
enum dwarf_register {
	REG_AX, REG_DX, REG_CX, REG_BX, REG_SI, REG_DI, REG_BP, REG_SP,
	REG_8, REG_9, REG_10, REG_11, REG_12, REG_13, REG_14, REG_15, REG_PC,
};
enum { REG_UNUSED = REG_AX, REG_SPARE = REG_BX, REG_FP = REG_BP };

enum pt_register {
	PT_15, PT_14, PT_13, PT_12, PT_BP, PT_BX, PT_11, PT_10, PT_9, PT_8,
	PT_AX, PT_CX, PT_DX, PT_SI, PT_DI, PT_SYSTEM_CALL, PT_PC, PT_CS, PT_FLAGS, PT_SP,
};

/* From a signal frame's SP to its registers: a ucontext's flags, link and stack_t. */
#define SIGNAL_CONTEXT_AT (8 + 8 + 24)

/* How the code of the system call that ends a signal's handler ends. */
#define SIGRETURN 0x050f0000000full
#define SIGRETURN_BYTES 6

enum signal_register {
	SIGNAL_8, SIGNAL_9, SIGNAL_10, SIGNAL_11, SIGNAL_12, SIGNAL_13, SIGNAL_14, SIGNAL_15,
	SIGNAL_DI, SIGNAL_SI, SIGNAL_BP, SIGNAL_BX, SIGNAL_DX, SIGNAL_AX, SIGNAL_CX, SIGNAL_SP,
	SIGNAL_PC,
};

/* `order` is PT or SIGNAL. */
#define COPY_FOUR(to, from, order, a, b, c, d) \
	(to)[REG_##a] = (from)[order##_##a], (to)[REG_##b] = (from)[order##_##b], \
	(to)[REG_##c] = (from)[order##_##c], (to)[REG_##d] = (from)[order##_##d]
#define COPY_REGISTERS(to, from, order) \
	COPY_FOUR(to, from, order, AX, DX, CX, BX), COPY_FOUR(to, from, order, SI, DI, BP, SP), \
	COPY_FOUR(to, from, order, 8, 9, 10, 11), COPY_FOUR(to, from, order, 12, 13, 14, 15), \
	(to)[REG_PC] = (from)[order##_PC]
#endif

#endif
