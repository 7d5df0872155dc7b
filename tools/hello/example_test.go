package main

import (
	"log"
	"os"

	"github.com/perigeemq/perigeemq/client/clienttest"
)

func Example() {
	cluster := clienttest.New()
	defer cluster.Close()
	if err := os.Setenv("NAMESRV_ADDR", cluster.NameServer()); err != nil {
		log.Fatal(err)
	}

	main()
	// Output: billed for a teapot
}
