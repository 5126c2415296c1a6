package main

import "os"

type point struct {
	x, y  int32
	label string
}

var sink int
var kept *int

//go:noinline
func use(n int) { sink += n }

//go:noinline
func handle(name string, ratio float64, where point, sizes []int) {
	total, escapes := 0, len(name)
	kept = &escapes
	for _, size := range sizes {
		total += size
		use(total) // summing
	}
	use(int(where.x+where.y) + len(where.label) + int(ratio) + int(name[0]))
}

func main() {
	handle("orders", 2, point{int32(len(os.Args)), -2, "corner"}, []int{10, 20})
}
