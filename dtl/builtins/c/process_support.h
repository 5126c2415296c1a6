#include "process.h"

DTL_FUNCTION(dtl_progeny_of, u64 task, u64 pid)
{
#pragma nounroll
	for (int n = 0; n < DTL_MOST_ANCESTORS; n++) {
		u64 ancestor = dtl_task_pid(task);

		if (ancestor == pid || !ancestor)
			return ancestor == pid;
		task = dtl_parent(task);
	}
	return 0;
}
