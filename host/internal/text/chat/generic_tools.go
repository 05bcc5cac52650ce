package chat

import (
	"fmt"
	"slices"

	"github.com/tidwall/gjson"
	"github.com/tidwall/sjson"

	"github.com/archhost/archhost/abi"
	"github.com/archhost/archhost/host/internal/text/jinja"
	"github.com/archhost/archhost/host/internal/text/plainjson"
	"github.com/archhost/archhost/host/internal/text/toolcall"
)

// applyGenericToolPrompt moves tool definitions, calls and results into the messages' content, in
// the Hermes format. The delimiters count as the template's text; what they enclose keeps its origin.
func (c *conversation) applyGenericToolPrompt() {
	c.moveCallsToContent(toolcall.HermesSyntax)
	c.moveResultsToUserMessages()
	c.moveToolsToSystemContent(toolcall.HermesSyntax)
}

// moveToolsToSystemContent lists the tools in the system message, with an example of a call in syntax.
func (c *conversation) moveToolsToSystemContent(syntax abi.CallSyntax) {
	if len(c.tools) == 0 {
		return
	}
	lines := append([]jinja.Text{jinja.NewTemplateText("You can call these tools:")}, c.takeToolDefinitions()...)
	// The example has the tools' origin, so that their boundary comes after it.
	example := call{id: jinja.NewTemplateText("000000000"), name: jinja.NewTemplateText("NAME"), arguments: `{"KEY": "VALUE"}`}
	lines = append(lines, jinja.NewTemplateText("\nTo call one, write:"), formatCalls(syntax, []call{example}, toolsOrigin))
	if c.turns[0].role == RoleSystem {
		lines[0] = jinja.Concat(c.turns[0].content, jinja.NewTemplateText("\n\n"), lines[0])
	}
	c.ensureSystemTurn().content = joinText("\n", lines)
}

// moveToolsToSystemField sets the field "tools" of the system message to a JSON list of the tools.
func (c *conversation) moveToolsToSystemField() {
	if len(c.tools) > 0 {
		c.ensureSystemTurn().tools = encloseText(abi.Delimiters{Open: "[", Close: "]"}, joinText(", ", c.takeToolDefinitions()))
	}
}

// completeTools adds the optional fields that each tool lacks, with empty values.
func (c *conversation) completeTools() error {
	defaults := [][2]string{{"function.description", `""`}, {"function.parameters", `{"type": "object"}`}, {"function.parameters.properties", "{}"}}
	c.tools = slices.Clone(c.tools)
	for i := range c.tools {
		for _, field := range defaults {
			if gjson.GetBytes(c.tools[i], field[0]).Type != gjson.Null {
				continue
			}
			var err error
			c.tools[i], err = sjson.SetRawBytes(c.tools[i], field[0], []byte(field[1]))
			if err != nil {
				return rejectionError(fmt.Sprintf("tools[%d].%s: %v", i, field[0], err))
			}
		}
	}
	return nil
}

// takeToolDefinitions removes the tools, and returns the JSON of each function.
func (c *conversation) takeToolDefinitions() (definitions []jinja.Text) {
	for _, tool := range c.tools {
		definition := gjson.GetBytes(tool, "function|@ugly").Raw
		definitions = append(definitions, jinja.NewInputText(plainjson.Unescape(definition), toolsOrigin))
	}
	c.tools = nil
	return definitions
}

// ensureSystemTurn returns the leading system turn, which it inserts if there is none.
func (c *conversation) ensureSystemTurn() *turn {
	if c.turns[0].role != RoleSystem {
		c.turns = slices.Insert(c.turns, 0, turn{role: RoleSystem})
	}
	return &c.turns[0]
}
