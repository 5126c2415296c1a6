// Holds one of each kind of value, and prints what it holds as `name: value`.
package main

import (
	"errors"
	"fmt"
	"os"
	"strings"
	"unsafe"
)

type Colour string

type Item struct {
	Name  string
	Count int
	Price float64
}

type Base struct{ Serial int }

type Link struct {
	Number int
	Next   *Link
}

type Shop struct {
	Base
	Empty, Name, Huge, Odd string
	Colour                 Colour
	None, Numbers, Many    []int
	Bytes                  []byte
	Words                  []string
	Grid                   [][]int16
	Items                  []Item
	Triple                 [3]int32
	Single                 [1]int
	Names                  [2]string
	Best, Worst            *Item
	Ring                   *Link
	Fine, Failed           error
	Anything, Number, Nil  interface{}
	Stock                  map[string]int
	Notify                 func(int) bool
	Phase                  complex128
	Open                   bool
	Ratio                  float32
}

type Damaged struct {
	Overfull, Wild []int
	Endless        string
	Sound          int
}

var motto = "a global string"
var totals = []int64{100, 200}
var lastError error

//go:noinline
func visit(shop *Shop, damaged *Damaged) int { return len(shop.Name) + damaged.Sound }

//go:noinline
func lookup(n int) (string, int16, error) {
	if n > 1 {
		return "", -1, errors.New("too large")
	}
	return motto[2:8], int16(-n), nil
}

type Small struct {
	A int8
	B uint16
	C string
}

//go:noinline
func mixed(n int, spare [2]int) (Small, float64, []int64, [2]int, bool) {
	return Small{int8(-n), uint16(n + 1), motto[:1]}, float64(n), totals, [2]int{n, spare[1]}, true
}

// Go's debug information gives no place to a parameter that goes unused.
//
//go:noinline
func ignore(done func(), name string, numbers []int, err error, item Item, rest [2]string, count int) {
}

func main() {
	numbers := []int{10, -20, 30}
	shop := &Shop{
		Base: Base{77}, Name: "pear tree"[:4], Huge: strings.Repeat("x", 1000), Odd: "a\"\n\x1b\x00é\xff",
		Colour: "red", Numbers: numbers, Many: make([]int, 1000), Bytes: []byte("bytes"),
		Words: []string{"one", "two"}, Grid: [][]int16{{1, 2}, {}, {3}},
		Items:  []Item{{"fig", 3, 1.5}, {"plum", 4, 0.25}},
		Triple: [3]int32{7, 8, 9}, Single: [1]int{6}, Names: [2]string{"x", "y"},
		Best: &Item{"kiwi", 5, 2.5}, Ring: &Link{Number: 1}, Failed: &os.PathError{Op: "open"},
		Anything: Item{}, Number: 5, Stock: map[string]int{"fig": 1}, Phase: 1.5 - 2i, Open: true, Ratio: 0.1,
	}
	shop.Ring.Next = shop.Ring
	lastError = errors.New("global")
	damaged := &Damaged{Overfull: numbers, Endless: motto, Sound: 9}
	words := (*[8]uintptr)(unsafe.Pointer(damaged))
	words[1], words[3], words[4], words[5], words[7] = 4, 0x10000, 3, 3, 1<<60
	visit(shop, damaged)
	*damaged = Damaged{}

	ignore(nil, shop.Name, numbers, shop.Failed, shop.Items[1], shop.Names, 6)
	fmt.Printf("own ignored: %s %d %T %s %s %d\n", shop.Name, numbers[2], shop.Failed, shop.Items[1].Name, shop.Names[1], 6)
	for n := 1; n <= 2; n++ {
		text, number, err := lookup(n)
		fmt.Printf("own lookup%d: [%s] %d %T\n", n, text, number, err)
	}
	small, _, slice, array, ok := mixed(len(os.Args)+4, [2]int{8, 9})
	fmt.Printf("own mixed: %d %d %s %d %d %d %d\n", small.A, small.B, small.C, slice[1], array[0], array[1], bit(ok))
	fmt.Printf("own strings: [%s] %s %s %d %c %s\n", shop.Empty, shop.Name, shop.Colour, len(shop.Huge), shop.Name[1], shop.Bytes)
	fmt.Printf("own lengths: %d %d %d %d\n", len(shop.None), len(shop.Many), len(shop.Items), len(shop.Triple))
	fmt.Printf("own elements: %d %s %d %s %d %s\n", shop.Numbers[1], shop.Words[1], shop.Grid[2][0], shop.Items[1].Name, shop.Triple[2], shop.Names[1])
	fmt.Printf("own pointers: %s %d %d\n", shop.Best.Name, shop.Ring.Next.Number, shop.Serial)
	fmt.Printf("own interfaces: %T %T %T %T %T\n", shop.Fine, shop.Failed, shop.Anything, shop.Number, shop.Nil)
	fmt.Printf("own nil: %d %d %d %d\n", bit(shop.Fine == nil), bit(shop.Failed != nil), bit(shop.None == nil), bit(shop.Numbers == nil))
	fmt.Printf("own floats: %.3f %g\n", shop.Ratio, shop.Items[1].Price)
	fmt.Printf("own globals: %s %d %T\n", motto, totals[1], lastError)
	for name, value := range map[string]interface{}{
		"Name": shop.Name, "Odd": shop.Odd, "None": shop.None, "Numbers": shop.Numbers, "Words": shop.Words,
		"Triple": shop.Triple, "Names": shop.Names, "Grid": shop.Grid, "Items": shop.Items, "Base": shop.Base,
		"Best": shop.Best,
	} {
		fmt.Printf("own %s: %#v\n", name, value)
	}
}

func bit(holds bool) int {
	if holds {
		return 1
	}
	return 0
}
