package main

import (
	"bytes"
	"os"
	"path/filepath"
	"reflect"
	"testing"

	"github.com/archhost/archhost/internal/testenv"
)

func TestChartIsUpToDate(t *testing.T) {
	readFile := func(path string) []byte {
		data, err := os.ReadFile(filepath.Join(testenv.FindRoot(t), path))
		if err != nil {
			t.Fatal(err)
		}
		return data
	}
	panels := readPanels(string(readFile(pagePath)))
	for _, p := range panels {
		if len(p.series) != 2 || len(p.rows) == 0 {
			t.Errorf("the table of %q has the series %q and %d rows with a ratio, expected 2 series and at least 1 row", p.title, p.series, len(p.rows))
		}
	}
	if !bytes.Equal(drawChart(panels), readFile(chartPath)) {
		t.Errorf("%s is out of date with the tables; run `go run ./tools/chart`", chartPath)
	}
}

func TestPanelsComeFromTheTables(t *testing.T) {
	got := readPanels(`# Page

## Without

| model | decode |
|---|---|
| a | 9 (9×) |

## With

### Against llama.cpp

| model | prefill 512 | depth | decode | decode again |
|---|---|---|---|---|
| ` + "`b`" + ` | 1,200 (2.50×, 1.9×) | 3 (7×) | 50 (0.9×) | 8 (8×) |
| c | 10 | | aborts | |

| other | decode |
|---|---|
| d | 4× |
`)
	expected := []panel{{"With", []string{"decode", "prefill 512"}, []row{{"b", []float64{0.9, 2.5}}}}}
	if !reflect.DeepEqual(got, expected) {
		t.Errorf("got %v, expected %v", got, expected)
	}
}
