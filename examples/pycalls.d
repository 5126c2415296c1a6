#!/usr/bin/env -S dtl -s
/*
 * Which Python functions are called most? It needs a Python built with its USDT probes, as
 * Debian's is.
 *
 *     dtl -s pycalls.d -p PID
 */

#pragma D option quiet

/* Returns are counted, since in Python 3.11 function-entry costs a trap for every line. */
python$target:::function-return
{
	@calls[basename(copyinstr(arg0)), copyinstr(arg1)] = count();
}

END
{
	trunc(@calls, 25);
	printf("%-32s %-32s %12s\n", "FILE", "FUNCTION", "CALLS");
	printa("%-32s %-32s %@12d\n", @calls);
}
