#!/usr/bin/env -S dtl -s
/*
 * Where do C++ exceptions come from? Throws by type and stack, through libstdc++'s own probe.
 * The type is as the compiler encodes it: `c++filt -t` spells it out.
 *
 *     dtl -s throws.d -p PID
 */

#pragma D option quiet

/* arg1 is a std::type_info: a pointer to its virtual table, then one to the type's name. */
libstdcxx$target:::throw
{
	this->type = (uintptr_t *)copyin(arg1, 2 * sizeof (uintptr_t));
	@throws[copyinstr(this->type[1]), jstack()] = count();
}

END
{
	printa("\n%s thrown %@d times%4k", @throws);
}
