package main

import (
	"bytes"
	"fmt"
	"html"
	"math"
	"slices"
)

// Sizes are in pixels.
const (
	columnWidth = 515
	labelWidth  = 250
	plotWidth   = 225
	barHeight   = 11
	rowHeight   = 30
	topMargin   = 40
)

// The colors have medium lightness, so the chart is legible on light and dark backgrounds.
const textColor = "#737d89"

var seriesColors = []string{"#2f81f7", "#d9730d"}

// canvas accumulates SVG elements.
type canvas struct{ bytes.Buffer }

func (c *canvas) drawText(x, y int, attributes, text string) {
	fmt.Fprintf(c, "<text x=\"%d\" y=\"%d\" %s>%s</text>\n", x, y, attributes, html.EscapeString(text))
}

func (c *canvas) drawRectangle(x, y, width, height int, color string, opacity float64) {
	fmt.Fprintf(c, "<rect x=\"%d\" y=\"%d\" width=\"%d\" height=\"%d\" fill=%q opacity=\"%g\"/>\n", x, y, width, height, color, opacity)
}

// drawChart returns an SVG document with the last panel in the right column and the others stacked in the left.
func drawChart(panels []panel) []byte {
	const title = "Speedup over llama.cpp (log scale)"
	var c canvas
	c.drawText(0, 18, `font-size="17" font-weight="bold"`, title)
	columnBottoms := [2]int{topMargin, topMargin}
	for i, p := range panels {
		column := (i + 1) / len(panels)
		columnBottoms[column] = c.drawPanel(column*columnWidth, columnBottoms[column], p)
	}
	return fmt.Appendf(nil, `<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 %d %d" font-family="sans-serif" font-size="13" fill=%q role="img">`+
		"\n<title>%s</title>\n%s</svg>\n", 2*columnWidth, slices.Max(columnBottoms[:]), textColor, title, &c)
}

// drawPanel draws bars that start at 1× on a log2 axis, and returns the y coordinate of the next panel.
func (c *canvas) drawPanel(x, y int, p panel) int {
	minExponent := 0.0
	maxExponent := 2.0
	for _, r := range p.rows {
		for _, ratio := range r.ratios {
			if ratio > 0 {
				minExponent = min(minExponent, math.Floor(math.Log2(ratio)))
				maxExponent = max(maxExponent, math.Ceil(math.Log2(ratio)))
			}
		}
	}
	computeX := func(exponent float64) int {
		return x + labelWidth + int(math.Round(plotWidth*(exponent-minExponent)/(maxExponent-minExponent)))
	}

	c.drawText(x, y+14, `font-size="15" font-weight="bold"`, p.title)
	for i, name := range p.series {
		c.drawRectangle(x+labelWidth+i*110, y+4, barHeight, barHeight, seriesColors[i], 1)
		c.drawText(x+labelWidth+i*110+16, y+14, "", name)
	}
	y += 26
	height := len(p.rows) * rowHeight
	for tick := minExponent; tick <= maxExponent; tick++ {
		c.drawRectangle(computeX(tick), y, 1, height, textColor, 0.3)
		c.drawText(computeX(tick), y+height+14, `text-anchor="middle" font-size="11"`, fmt.Sprintf("%g×", math.Exp2(tick)))
	}
	for _, r := range p.rows {
		c.drawText(x+labelWidth-8, y+19, `text-anchor="end"`, r.label)
		for i, ratio := range r.ratios {
			if ratio > 0 {
				barLeft := computeX(min(0, math.Log2(ratio)))
				barRight := computeX(max(0, math.Log2(ratio)))
				barTop := y + 3 + i*(barHeight+1)
				c.drawRectangle(barLeft, barTop, barRight-barLeft+1, barHeight, seriesColors[i], 1)
				c.drawText(barRight+5, barTop+10, `font-size="11"`, fmt.Sprintf("%g", ratio))
			}
		}
		y += rowHeight
	}
	return y + 36
}
