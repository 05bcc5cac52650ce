package author

import (
	"bytes"
	"fmt"
	"html"
	"image"
	"slices"
	"unicode/utf8"
)

// The diagram's dimensions, in pixels, for a 12-pixel monospaced font.
const (
	charWidth  = 7.3
	lineHeight = 17
	padding    = 10
	gap        = 30
	trackCount = 6 // edge tracks in the left margin, for values that skip stages
	margin     = gap + trackCount*padding
)

const svgStyle = `text{font:12px monospace;fill:#1c2430;white-space:pre}.anchor{font-weight:bold}.note{fill:#667085}` +
	`rect{fill:#eef3fb;stroke:#7a93bd}.page{fill:#fff;stroke:none}path{fill:none;stroke:#7a93bd;stroke-width:1.3}`

// diagram is an SVG being drawn from the top down.
type diagram struct {
	edges, shapes bytes.Buffer
	size          image.Point
	boxes         map[*groupOutline]image.Rectangle
	track         int
}

// SVG draws each stage as a row and each fusion group as a box, with an edge for each data dependency.
func (o *Outline) SVG() []byte {
	p := &diagram{size: image.Pt(0, padding), boxes: map[*groupOutline]image.Rectangle{}}
	for _, text := range o.summary {
		p.drawHeading("", text)
	}
	for _, e := range o.entries {
		p.size.Y += lineHeight
		p.drawHeading("anchor", "entry "+e.name)
		var previousStage []*groupOutline
		for _, groups := range e.stages {
			corner := image.Pt(margin, p.size.Y+gap)
			for _, group := range groups {
				corner.X = p.drawBox(group, corner).Max.X + gap
				for _, from := range group.reads {
					p.drawEdge(p.boxes[from], p.boxes[group], slices.Contains(previousStage, from))
				}
			}
			previousStage = groups
		}
	}
	size := p.size.Add(image.Pt(gap, gap))
	return fmt.Appendf(nil, `<svg xmlns="http://www.w3.org/2000/svg" width="%d" height="%d"><style>%s</style>`+
		`<rect class="page" width="100%%" height="100%%"/>`+"\n%s%s</svg>\n", size.X, size.Y, svgStyle, &p.edges, &p.shapes)
}

func textWidth(text string) int { return int(charWidth * float64(utf8.RuneCountInString(text))) }

func (p *diagram) drawHeading(class, text string) {
	p.size = image.Pt(max(p.size.X, margin+textWidth(text)), p.size.Y+lineHeight)
	fmt.Fprintf(&p.shapes, "<text class=%q x=\"%d\" y=\"%d\">%s</text>\n", class, margin, p.size.Y, html.EscapeString(text))
}

func (p *diagram) drawBox(group *groupOutline, corner image.Point) image.Rectangle {
	var texts bytes.Buffer
	end := corner.Add(image.Pt(0, padding/2))
	write := func(class, text, position string) {
		end = image.Pt(max(end.X, corner.X+textWidth(text)+2*padding), end.Y+lineHeight)
		fmt.Fprintf(&texts, "<text class=%q x=\"%d\" y=\"%d\">%s<title>%s</title></text>\n",
			class, corner.X+padding, end.Y, html.EscapeString(text), html.EscapeString(position))
	}
	for _, l := range group.lines {
		write(map[bool]string{true: "anchor"}[l.isAnchor], l.formula+" → "+l.shape, l.position)
		if l.note != "" {
			write("note", "    "+l.note, l.position)
		}
	}
	box := image.Rectangle{corner, end.Add(image.Pt(0, padding))}
	fmt.Fprintf(&p.shapes, "<rect x=\"%d\" y=\"%d\" width=\"%d\" height=\"%d\" rx=\"6\"/>\n%s", box.Min.X, box.Min.Y, box.Dx(), box.Dy(), &texts)
	p.boxes[group] = box
	p.size = image.Pt(max(p.size.X, box.Max.X), max(p.size.Y, box.Max.Y))
	return box
}

func (p *diagram) drawEdge(from, to image.Rectangle, adjacent bool) {
	middle := func(box image.Rectangle) int { return (box.Min.X + box.Max.X) / 2 }
	if adjacent {
		fmt.Fprintf(&p.edges, "<path d=\"M%d %d V%d C%[1]d %[4]d %[5]d %[4]d %[5]d %d\"/>\n",
			middle(from), from.Max.Y, to.Min.Y-gap, to.Min.Y-gap/2, middle(to), to.Min.Y)
		return
	}
	p.track = p.track%trackCount + 1
	fmt.Fprintf(&p.edges, "<path stroke-dasharray=\"4 3\" d=\"M%d %d v%d H%d V%d H%d v%[3]d\"/>\n",
		from.Min.X+gap, from.Max.Y, padding, margin-p.track*padding, to.Min.Y-padding, to.Min.X+gap)
}
