/*
 * Records the registers with which a function is entered, for the variables that the debug
 * information gives in terms of them. The cookie is the distance from the stack pointer to the CFA.
 */
#include "operations.h"

DTL_PROGRAM(dtl_record_entry, u64 *regs)
{
	struct entry_key key = {
		regs[DTL_REG_SP] + bpf_get_attach_cookie(regs),
		regs[DTL_REG_PC],
		bpf_get_current_pid_tgid() >> 32,
	};
	struct entry_values *row = bpf_map_lookup_elem(DTL_MAP(entry_values), &key);

	if (!row) {
		bpf_map_update_elem(DTL_MAP(entry_values), &key, DTL_DATA(no_entry_values), BPF_NOEXIST);
		row = bpf_map_lookup_elem(DTL_MAP(entry_values), &key);
		if (!row)
			return 0;
	}
#pragma unroll
	for (int n = 0; n < ENTRY_REGISTERS; n++)
		DTL_SHARED(row->regs[n]) = DTL_SHARED(regs[n]);
	return 0;
}
