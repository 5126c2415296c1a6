/*
 * What every unit starts from: integer types, kernel helpers, and the macros that leave
 * references for dtl/kernel/linker.py to fill in.
 *
 * Rules for all of dtl's C:
 *  - A program can be preempted, or interrupted by another one. Shared memory takes atomics,
 *    and working memory is the claimed firing (firing.h).
 *  - A whole chain of calls shares 512 bytes of stack and 8 levels. Buffers go in the firing.
 *  - There is no signed division, and memcpy and memset take only small constant sizes.
 */
#ifndef DTL_H
#define DTL_H

typedef unsigned char u8;
typedef unsigned short u16;
typedef unsigned int u32;
typedef unsigned long long u64;
typedef signed char s8;
typedef short s16;
typedef int s32;
typedef long long s64;

#define NULL ((void *)0)
#define DTL_INLINE static inline __attribute__((always_inline, unused))

/* Hides what the compiler knows of a value, so that a bound check survives for the verifier. */
#define DTL_OPAQUE(value) asm volatile("" : "+r"(value))
#define DTL_SHARED(lvalue) (*(volatile __typeof__(lvalue) *)&(lvalue))

/*
 * References. A name must be written out at the place of use, not made by another macro:
 * the units are searched for these words to number the names.
 */
u64 dtl_reference(u64 kind, u64 number) asm("llvm.bpf.pseudo");
#define DTL_MAP(name) ((void *)dtl_reference(1, DTL_ID_MAP_##name))
#define DTL_DATA(name) ((void *)dtl_reference(1, DTL_ID_DATA_##name))
#define DTL_CALLBACK(name) ((void *)dtl_reference(1, DTL_ID_CALLBACK_##name))
/* The verifier sees these as constants, and drops the branches that they rule out. */
#define DTL_CONST(name) dtl_reference(1, DTL_ID_CONST_##name)
#define DTL_OFFSET(type, member) dtl_reference(1, DTL_ID_OFFSET_##type##__##member)
#define DTL_SIZEOF(type) dtl_reference(1, DTL_ID_SIZEOF_##type)
#define DTL_MISSING ((u64)-1) /* DTL_OFFSET or DTL_SIZEOF of what this kernel lacks */

/*
 * Subprograms. Each returns a u64. DTL_IMPORT declares one, in its own unit as in any other:
 *
 *     DTL_IMPORT(twice, struct dtl_firing *f, u64 n);
 *     DTL_FUNCTION(twice, struct dtl_firing *f, u64 n) { if (!f) return 0; return 2 * n; }
 *
 * A DTL_FUNCTION is verified once, by itself. It takes up to five integers, of which the first
 * may be the firing instead; the verifier then assumes that the firing can be NULL.
 * A DTL_STATIC is verified at each call, and takes any pointer. bpf_loop needs one.
 * A DTL_PROGRAM is where the kernel enters, and takes the context.
 */
#define DTL_IMPORT(name, ...) \
	static u64 (*const name)(__VA_ARGS__) __attribute__((unused)) = (void *)DTL_ID_CALL_##name
#define DTL_FUNCTION(name, ...) DTL_DEFINE(name, __VA_ARGS__)
#define DTL_STATIC(name, ...) DTL_DEFINE(name, __VA_ARGS__)
#define DTL_PROGRAM(name, context) DTL_DEFINE(name, context)
#define DTL_DEFINE(name, ...) \
	__attribute__((section(".bpf.fn.dtl_fn_" #name))) u64 dtl_fn_##name(__VA_ARGS__)

#define DTL_HELPER(number, type, name, ...) \
	static type (*const name)(__VA_ARGS__) __attribute__((unused)) = (void *)number

DTL_HELPER(1, void *, bpf_map_lookup_elem, void *map, const void *key);
DTL_HELPER(2, long, bpf_map_update_elem, void *map, const void *key, const void *value, u64 flags);
DTL_HELPER(3, long, bpf_map_delete_elem, void *map, const void *key);
DTL_HELPER(5, u64, bpf_ktime_get_ns, void);
DTL_HELPER(7, u32, bpf_get_prandom_u32, void);
DTL_HELPER(8, u32, bpf_get_smp_processor_id, void);
DTL_HELPER(14, u64, bpf_get_current_pid_tgid, void);
DTL_HELPER(15, u64, bpf_get_current_uid_gid, void);
DTL_HELPER(16, long, bpf_get_current_comm, void *to, u32 size);
DTL_HELPER(35, u64, bpf_get_current_task, void);
DTL_HELPER(67, long, bpf_get_stack, void *context, void *to, u32 size, u64 flags);
DTL_HELPER(109, long, bpf_send_signal, u32 signal);
DTL_HELPER(112, long, bpf_probe_read_user, void *to, u32 size, u64 from);
DTL_HELPER(113, long, bpf_probe_read_kernel, void *to, u32 size, u64 from);
DTL_HELPER(114, long, bpf_probe_read_user_str, void *to, u32 size, u64 from);
DTL_HELPER(115, long, bpf_probe_read_kernel_str, void *to, u32 size, u64 from);
DTL_HELPER(130, long, bpf_ringbuf_output, void *ring, const void *from, u64 size, u64 flags);
DTL_HELPER(131, void *, bpf_ringbuf_reserve, void *ring, u64 size, u64 flags);
DTL_HELPER(132, void, bpf_ringbuf_submit, void *record, u64 flags);
DTL_HELPER(133, void, bpf_ringbuf_discard, void *record, u64 flags);
DTL_HELPER(134, u64, bpf_ringbuf_query, void *ring, u64 what);
DTL_HELPER(156, void *, bpf_task_storage_get, void *map, void *task, void *initial, u64 flags);
DTL_HELPER(158, void *, bpf_get_current_task_btf, void);
DTL_HELPER(174, u64, bpf_get_attach_cookie, void *context);
DTL_HELPER(175, u64, bpf_task_pt_regs, void *task);
DTL_HELPER(181, long, bpf_loop, u32 count, void *callback, void *stack_data, u64 flags);

/* Linked to bpf_copy_from_user where the program may sleep, else to bpf_probe_read_user. */
DTL_HELPER(148, long, DTL_READ_USER, void *to, u32 size, u64 from);

#define BPF_ANY 0
#define BPF_NOEXIST 1
#define BPF_STORAGE_CREATE 1

/* A member of a kernel structure, or 0 if it cannot be read. */
#define DTL_KERNEL(type, address) ({ \
	type value_; \
	bpf_probe_read_kernel(&value_, sizeof(value_), (u64)(address)); \
	value_; \
})

#endif
