#!/usr/bin/env -S dtl -s
/*
 * Which of a module's functions run, and how often? A good first look at unknown code.
 *
 *     dtl -s callcounts.d -p PID MODULE
 */

#pragma D option quiet

pid$target:$1::entry
{
	@calls[probefunc] = count();
}
