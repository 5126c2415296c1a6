#!/usr/bin/env -S dtl -s
/*
 * How many instructions does a call take? An exact count, which no noise on the machine changes.
 * Those of the functions that it calls are left out. `dtl annotate` counts each instruction.
 *
 *     dtl -s instructions.d -p PID MODULE FUNCTION
 */

#pragma D option quiet

pid$target:$1:$2:
/probename != "entry" && probename != "return"/
{
	@instructions[probefunc] = count();
}

pid$target:$1:$2:entry
{
	@calls[probefunc] = count();
}

END
{
	printf("%-40s %12s %16s\n", "FUNCTION", "CALLS", "INSTRUCTIONS");
	printa("%-40s %@12d %@16d\n", @calls, @instructions);
}
