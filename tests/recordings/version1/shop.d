struct basket { int sizes[2]; char label[3]; } basket;
double price;

BEGIN { basket.sizes[1] = 7; printf("open\n"); }

pid$target:a.out:sell:entry
{
	printf("%d %-8s %#x %A %f\n", arg0, copyinstr(arg1), arg0 * 255, ucaller, price);
	@stacks[ustack()] = count();
	@cut[ustack(1), probefunc] = sum(arg0 - 4);
	@least[ufunc(ucaller)] = min(arg0);
	@most[umod(ucaller)] = max(arg0);
	@mean[uaddr(ucaller)] = avg(arg0);
	@spread = stddev(arg0 * 9);
	@callers[ucaller] = count();
	@powers[copyinstr(arg1)] = quantize(arg0 - 2);
	@steps = lquantize(arg0, 1, 5, 2);
	@decades = llquantize(arg0 * 7, 10, 0, 1, 10);
}

pid$target:a.out:sell:entry /arg0 == 1/
{
	ustack();
	usym(uregs[R_PC]);
	uaddr(8);
	print(basket);
	tracemem(copyin(arg1, 8), 8);
	trace(basket);
	if (arg0 > 1) { trace("never"); } else { trace(-1); }
}

pid$target:a.out:sell:entry /arg0 == 2/ { printa(@steps); clear(@steps); trace(1 / (arg0 - 2)); }
pid$target:a.out:sell:entry /arg0 == 3/ { trace(copyinstr(8)); }
ERROR { printf("error in clause %d\n", arg1); }
END { normalize(@cut, 2); trunc(@mean, 1); printa("%A %@d\n", @callers); }
