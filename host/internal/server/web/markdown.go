package web

import (
	"slices"
	"strings"

	"github.com/yuin/goldmark"
	"github.com/yuin/goldmark/extension"
	"github.com/yuin/goldmark/parser"
	"github.com/yuin/goldmark/renderer/html"
	"github.com/yuin/goldmark/util"

	"github.com/archhost/archhost/host/internal/server/api"
)

// markdownRenderer has no HTML parsers, so a tag in model output is escaped as text. The library
// drops links that would run a script.
var markdownRenderer = goldmark.New(
	goldmark.WithParser(parser.NewParser(
		parser.WithBlockParsers(removeParser(parser.DefaultBlockParsers(), parser.NewHTMLBlockParser())...),
		parser.WithInlineParsers(removeParser(parser.DefaultInlineParsers(), parser.NewRawHTMLParser())...),
		parser.WithParagraphTransformers(parser.DefaultParagraphTransformers()...),
	)),
	goldmark.WithExtensions(extension.Strikethrough, extension.NewTable(extension.WithTableCellAlignMethod(extension.TableCellAlignAttribute))),
	goldmark.WithRendererOptions(html.WithHardWraps()),
)

func removeParser(parsers []util.PrioritizedValue, excluded any) []util.PrioritizedValue {
	return slices.DeleteFunc(parsers, func(p util.PrioritizedValue) bool { return p.Value == excluded })
}

// MaxMarkdownBytes bounds the text of a /markdown request.
const MaxMarkdownBytes = 256 << 10

type markdownRequest struct {
	Text string `json:"text"`
}

type markdownResponse struct {
	HTML string `json:"html"`
}

func renderMarkdown(c *api.Context, body *markdownRequest) (*markdownResponse, error) {
	if len(body.Text) > MaxMarkdownBytes {
		return nil, api.NewFieldError("text", "has %d bytes, must have at most %d", len(body.Text), MaxMarkdownBytes)
	}
	// The syntax tree of a dense text takes about this many bytes for each byte of input.
	const bytesPerInputByte = 128
	const bytesPerTableCell = 256
	if err := c.Memory.Grow(len(body.Text)*bytesPerInputByte + estimateTableCells(body.Text)*bytesPerTableCell); err != nil {
		return nil, err
	}
	rendered := reservingBuffer{memory: c.Memory}
	err := markdownRenderer.Convert([]byte(body.Text), &rendered)
	return &markdownResponse{rendered.text.String()}, err
}

// estimateTableCells returns an upper bound on the cells of text's tables. Each row is padded to
// its header's width, so the count can be quadratic in the size of text.
func estimateTableCells(text string) (cellCount int) {
	columnCount := 0
	for line := range strings.Lines(text) {
		if strings.Trim(line, " \t\r\n") == "" { // a blank line ends a table
			columnCount = 0
		}
		columnCount = max(columnCount, strings.Count(line, "|"))
		cellCount += columnCount + 1
	}
	return cellCount
}

// reservingBuffer reserves memory for each write: reference links make the HTML quadratic body the input.
type reservingBuffer struct {
	memory *api.Reservation
	text   strings.Builder
}

func (b *reservingBuffer) Write(data []byte) (int, error) {
	if err := b.memory.Grow(len(data) * api.CopiesPerString); err != nil {
		return 0, err
	}
	return b.text.Write(data)
}
