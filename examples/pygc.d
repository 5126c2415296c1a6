#!/usr/bin/env -S dtl -s
/*
 * How long does Python's garbage collector stop the program? Pauses and yield by generation.
 *
 *     dtl -s pygc.d -p PID
 */

#pragma D option quiet

python$target:::gc-start
{
	self->generation = (int)arg0;
	self->started = timestamp;
}

python$target:::gc-done
/self->started/
{
	this->pause = (timestamp - self->started) / 1000;
	@runs[self->generation] = count();
	@freed[self->generation] = sum(arg0);
	@total_us[self->generation] = sum(this->pause);
	@longest_us[self->generation] = max(this->pause);
	self->started = 0;
}

END
{
	printf("%10s %10s %10s %12s %12s\n", "GENERATION", "RUNS", "FREED", "TOTAL_US", "LONGEST_US");
	printa("%10d %@10d %@10d %@12d %@12d\n", @runs, @freed, @total_us, @longest_us);
}
