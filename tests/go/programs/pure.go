package main

func foreign(x int) int { return 2 * x }
func foreignThread()    {}
