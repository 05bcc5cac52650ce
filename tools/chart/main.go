// Command chart draws docs/performance.svg from the tables of docs/performance.md. Run it in the repository root.
package main

import (
	"log"
	"os"
)

const (
	pagePath  = "docs/performance.md"
	chartPath = "docs/performance.svg"
)

func main() {
	page, err := os.ReadFile(pagePath)
	if err == nil {
		err = os.WriteFile(chartPath, drawChart(readPanels(string(page))), 0o644)
	}
	if err != nil {
		log.Fatal(err)
	}
}
