package images

import (
	"strconv"
	"strings"
)

// FormatPrompt returns the text that replaces the chat template's marker. Each placeholder in it
// stands for a run of placeholder tokens, and runLengths has their lengths.
func (l *Layout) FormatPrompt() (text string, runLengths []int) {
	tokens := l.input.Tokens
	blocks := l.GetPatchGrid().Div(l.input.MergeSize)
	var builder strings.Builder
	writeTile := func(prefix string) {
		builder.WriteString(prefix)
		builder.WriteString(tokens.Placeholder)
		if tokens.RowSeparator == "" {
			runLengths = append(runLengths, blocks.X*blocks.Y)
			return
		}
		builder.WriteString(strings.Repeat(tokens.RowSeparator+tokens.Placeholder, blocks.Y-1))
		for range blocks.Y {
			runLengths = append(runLengths, blocks.X)
		}
	}
	builder.WriteString(tokens.Prefix)
	for row := range l.tileGrid.Y {
		for column := range l.tileGrid.X {
			writeTile(strings.NewReplacer("{row}", strconv.Itoa(row+1), "{column}", strconv.Itoa(column+1)).Replace(tokens.TilePrefix))
		}
		builder.WriteString(tokens.TileRowSuffix)
	}
	writeTile(tokens.OverviewPrefix)
	builder.WriteString(tokens.Suffix)
	return builder.String(), runLengths
}
