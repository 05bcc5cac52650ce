package main

import (
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// panel is the first table under the heading "Against llama.cpp" in one section of the page.
type panel struct {
	title  string
	series []string
	rows   []row
}

type row struct {
	label  string
	ratios []float64 // for each series; 0 where the cell has none
}

// seriesPrefixes selects the columns to draw: for each prefix, the first column whose header starts with it.
var seriesPrefixes = []string{"decode", "prefill", "small", "large"}

var ratioPattern = regexp.MustCompile(`(\d+(?:\.\d+)?)×`)

func readPanels(page string) (panels []panel) {
	for _, section := range strings.Split(page, "\n## ")[1:] {
		title, _, _ := strings.Cut(section, "\n")
		if _, text, found := strings.Cut(section, "\n### Against llama.cpp\n"); found {
			panels = append(panels, newPanel(title, parseFirstTable(text)))
		}
	}
	return panels
}

func parseFirstTable(text string) (cells [][]string) {
	for line := range strings.Lines(text) {
		line = strings.TrimSpace(line)
		if strings.HasPrefix(line, "|") {
			cells = append(cells, strings.Split(strings.Trim(line, "|"), "|"))
		} else if cells != nil {
			break
		}
	}
	return cells
}

func newPanel(title string, table [][]string) panel {
	p := panel{title: title}
	var columns []int
	for _, prefix := range seriesPrefixes {
		if i := slices.IndexFunc(table[0], func(header string) bool { return strings.HasPrefix(header, " "+prefix) }); i >= 0 {
			columns = append(columns, i)
			p.series = append(p.series, strings.TrimSpace(table[0][i]))
		}
	}
	for _, cells := range table[2:] {
		r := row{label: strings.TrimSpace(strings.ReplaceAll(cells[0], "`", "")), ratios: make([]float64, len(columns))}
		for i, column := range columns {
			if match := ratioPattern.FindStringSubmatch(cells[column]); match != nil {
				r.ratios[i], _ = strconv.ParseFloat(match[1], 64) // ratioPattern matches only decimal numbers
			}
		}
		if slices.ContainsFunc(r.ratios, func(x float64) bool { return x > 0 }) {
			p.rows = append(p.rows, r)
		}
	}
	return p
}
