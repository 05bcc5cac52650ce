package generate

import (
	"cmp"
	"encoding/json"
	"fmt"
	"regexp"

	"github.com/tidwall/gjson"

	"github.com/archhost/archhost/host/internal/text/toolcall"
)

// toolNamePattern matches the names that every call syntax can represent.
var toolNamePattern = regexp.MustCompile(`^[^\s<>{"]{1,200}$`)

// listCallableTools returns the tools that the model may call. With a response format (hasFormat), their calls
// are grammar-constrained too.
func listCallableTools(definitions []json.RawMessage, choice ToolChoice, hasFormat bool) ([]toolcall.Tool, error) {
	var tools []toolcall.Tool
	for i, definition := range definitions {
		function := gjson.GetBytes(definition, "function")
		tool := toolcall.Tool{Name: function.Get("name").Str, Strict: function.Get("strict").Bool(), Constrained: choice.requiresCall() || hasFormat}
		if !toolNamePattern.MatchString(tool.Name) {
			return nil, &FieldError{fmt.Sprintf("tools[%d]", i), fmt.Errorf("name is %.40q, must have 1 to 200 characters and no whitespace, quotes or brackets", tool.Name)}
		}
		if parameters := function.Get("parameters"); parameters.IsObject() {
			tool.Parameters = json.RawMessage(parameters.Raw)
		}
		if !choice.None && (choice.Name == "" || choice.Name == tool.Name) {
			tools = append(tools, tool)
		}
	}
	if choice.requiresCall() && len(tools) == 0 {
		return nil, &FieldError{"tool_choice", fmt.Errorf("asks for %s, which is not among the tools", cmp.Or(choice.Name, "a tool"))}
	}
	return tools, nil
}

func (c ToolChoice) requiresCall() bool { return c.Required || c.Name != "" }
