volatile int calls;

void through_plugin(void *function, void (*run)(void *))
{
	run(function);
	calls++;
}
