// Parameters and results as Go passes them, and generic functions that are called in every way.
package main

import (
	"errors"
	"fmt"
)

//go:noinline
func open(n int) (int, error) {
	if n%2 == 1 {
		return -1, errors.New("odd")
	}
	return n, nil
}

//go:noinline
func many(n int) (a int, f float64, s string, b, c, d, e, g, h int) {
	return n, 1, "four", n + 1, n + 2, n + 3, n + 4, n + 5, n + 6
}

//go:noinline
func blank(_ int, size int32, text string, f float64, n int) int { return int(size) + len(text) + n }

//go:noinline
func blanks(_ string, n int) int { return n }

//go:noinline
func Big[T int | string](a, b T, n int) bool { return a > b && n > 0 }

type List[T any] struct{ item T }

//go:noinline
func (l *List[T]) Push(n int) int { return n + 1 }

//go:noinline
func (l List[T]) Peek(n int) int { return n + 2 }

type Plain struct{ n int }

//go:noinline
func (p *Plain) Grow() { p.n++ }

type Stack interface {
	Push(int) int
	Peek(int) int
}

var stack Stack
var compare func(int, int, int) bool

func main() {
	for n := 0; n < 4; n++ {
		_, err := open(n)
		fmt.Sprint(err)
	}
	fmt.Sprint(many(10))
	blank(1, -2, "abc", 4, 5)
	blanks("x", 6)

	Big(1, 2, 7)
	Big("a", "b", 7)
	compare = Big[int]
	fmt.Sprint(&compare, &stack)
	compare(3, 4, 7)

	list := &List[int]{}
	list.Push(1)
	(&List[string]{}).Push(1)
	list.Peek(1)
	stack = list
	fmt.Sprint(stack)
	stack.Push(1)
	stack.Peek(1)
	(&Plain{}).Grow()
}
