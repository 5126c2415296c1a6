package main

func declareForeign() { say("function main.own_foreign fixed u64 u64") }

//go:noinline
func own_foreign(x uint64) uint64 { return x + 1 }
