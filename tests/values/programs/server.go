// Serves on a free port of the loopback interface, and prints that port.
package main

import (
	"fmt"
	"net"
	"net/http"
)

func handle(w http.ResponseWriter, req *http.Request) {
	fmt.Fprintln(w, req.URL.Path)
}

func main() {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		panic(err)
	}
	fmt.Println(listener.Addr().(*net.TCPAddr).Port)
	panic(http.Serve(listener, http.HandlerFunc(handle)))
}
