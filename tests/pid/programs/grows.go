// Goroutines that outgrow their stacks, and one that recovers from a panic.
package main

import "fmt"

//go:noinline
func descend(depth int, step int) int {
	var frame [64]int
	frame[depth%64] = step
	if depth == 0 {
		return 0
	}
	return descend(depth-1, step) + frame[depth%64]
}

//go:noinline
func recovers(table []int) (result int) {
	defer func() {
		if recover() != nil {
			result = 77
		}
	}()
	return table[3]
}

func main() {
	results := make(chan int)
	for range [4]int{} {
		go func() { results <- descend(200, 3) }()
	}
	fmt.Println(<-results+<-results+<-results+<-results, recovers(nil))
}
