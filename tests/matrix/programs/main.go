// Prints a journal of its own calls; see journal.py. It is built with pure.go or with cgo.go.
package main

import (
	"runtime"
	"syscall"
)

const goroutine = "thread (\\S+ )*runtime\\.goexit\\S*"

var (
	journal  = make([]byte, 0, 1<<20)
	nextSize = uint64(20001)
	kept     []byte
)

//go:noinline
func say(line string, words ...uint64) {
	journal = append(journal, line...)
	for _, word := range words {
		journal = append(journal, ' ')
		for shift := 60; shift >= 0; shift -= 4 {
			journal = append(journal, "0123456789abcdef"[word>>shift&15])
		}
	}
	journal = append(journal, '\n')
}

// A leaf with no frame and no check of the stack's size.
//
//go:noinline
func own_leaf(a, b uint64) uint64 { return a*31 + b }

//go:noinline
func own_allocate(size uint64) {
	say("allocate", size)
	kept = make([]byte, size)
}

//go:noinline
func own_work(x uint64) uint64 {
	nextSize += 2
	say("call own_allocate", nextSize)
	own_allocate(nextSize)
	say("return")
	say("call own_leaf", x, nextSize)
	x = own_leaf(x, nextSize)
	say("return", x)
	return x
}

func own_inlined(x uint64) uint64 { return own_work(x) + 1 }

// Nine integers are as many as Go passes in registers on x86-64.
//
//go:noinline
func own_many(a int8, b uint16, c int32, scale float64, d, e, f, g, h, i uint64) (uint64, int32) {
	x := uint64(a) + uint64(b) + uint64(c) + uint64(scale) + d ^ e + f ^ g + h ^ i
	say("call own_work", x)
	x = own_work(x)
	say("return", x)
	return x, -c
}

// Its frames are large, so that the stack is moved several times on the way down.
//
//go:noinline
func own_deep(depth, x uint64) uint64 {
	var room [200]uint64
	room[x%200] = x
	if depth == 0 {
		say("call own_work", x)
		x = own_work(x)
	} else {
		say("call own_deep", depth-1, x*7)
		x = own_deep(depth-1, x*7)
	}
	say("return", x)
	return x + room[depth]
}

//go:noinline
func own_generic[T int32 | uint64](value T) T {
	say("call own_work", uint64(value))
	x := own_work(uint64(value))
	say("return", x)
	return value + T(x)
}

type Box struct{ content uint64 }

type Opener interface{ own_method(uint64) uint64 }

var opener Opener = &Box{5}

//go:noinline
func (box *Box) own_method(x uint64) uint64 {
	say("call own_work", x+box.content)
	x = own_work(x + box.content)
	say("return", x)
	return x
}

//go:noinline
func own_panic(x uint64) uint64 {
	if x%2 == 0 {
		panic("even")
	}
	return x
}

//go:noinline
func own_deferred(x uint64) {
	say("callback own_deferred", x)
	say("call own_work", x)
	say("return", own_work(x))
	say("return")
}

//go:noinline
func own_recover(x uint64) (result uint64) {
	defer own_deferred(x)
	defer func() {
		if recover() != nil {
			say("caught")
			result = 99
		}
	}()
	say("try")
	say("call own_panic", x)
	result = own_panic(x)
	say("return", result)
	say("tried")
	return result
}

//go:noinline
func own_round(x uint64) {
	say("call own_many", ^uint64(2), 60000, x, x+1, x+2, x+3, x+4, x+5, x+6)
	first, second := own_many(-3, 60000, int32(x), 2.5, x+1, x+2, x+3, x+4, x+5, x+6)
	say("return", first, uint64(second))
	say("call own_deep", 20, x)
	say("return", own_deep(20, x))
	say("call own_generic", 0, x)
	say("return", own_generic(x))
	say("call own_generic", 0, x+1)
	say("return", uint64(own_generic(int32(x+1))))
	say("pointer own_method", 0, x)
	say("return", opener.own_method(x))
	say("call own_inlined", x)
	say("call own_work", x)
	y := own_inlined(x)
	say("return", y-1)
	say("return", y)
	say("call own_foreign", x)
	say("return", own_foreign(x))
}

func main() {
	say("function main.own_leaf fixed u64,u64 u64")
	say("function main.own_allocate fixed u64 -")
	say("function main.own_work fixed u64 u64")
	say("function main.own_inlined inline u64 u64")
	say("function main.own_many fixed i8,u16,i32,float,u64,u64,u64,u64,u64,u64 u64,i32")
	say("function main.own_deep fixed u64,u64 u64")
	say("function main.own_generic fixed implicit,i32 i32") // The first is the type's dictionary.
	say("function main.(*Box).own_method fixed hidden,u64 u64")
	say("function main.own_panic fixed u64 u64")
	say("function main.own_deferred fixed u64 -")
	say("function main.own_recover fixed u64 u64")
	say("function main.own_round fixed u64 -")
	declareForeign()
	say("thread main\\.main runtime\\.main runtime\\.goexit\\S*")
	for x := uint64(1); x < 5; x++ {
		say("call own_round", x)
		own_round(x)
		say("return")
		say("call own_recover", x)
		say("return", own_recover(x))
		done := make(chan bool)
		go func() {
			say(goroutine)
			say("call own_round", x<<20)
			own_round(x << 20)
			say("return")
			say("joined")
			done <- true
		}()
		<-done
	}
	runtime.GC()
	say("joined")
	say("end")
	for len(journal) > 0 {
		written, _ := syscall.Write(1, journal)
		journal = journal[written:]
	}
}
