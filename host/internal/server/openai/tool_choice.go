package openai

import (
	"cmp"
	"encoding/json"

	"github.com/tidwall/gjson"

	"github.com/archhost/archhost/host/internal/generate"
	"github.com/archhost/archhost/host/internal/server/api"
)

// parseToolChoice reads tool_choice, in the forms of chat completions and of Responses.
func parseToolChoice(field json.RawMessage, parallelToolCalls *bool) (generate.ToolChoice, error) {
	choice := generate.ToolChoice{SingleCall: parallelToolCalls != nil && !*parallelToolCalls}
	value := gjson.ParseBytes(field)
	switch name := readToolName(value); {
	case !api.IsPresent(field) || value.Str == "auto":
	case value.Str == "none":
		choice.None = true
	case value.Str == "required":
		choice.Required = true
	case value.Get("type").Str == "allowed_tools":
		err := readAllowedTools(value, &choice)
		return choice, err
	case name != "":
		choice.Name = name
	default:
		return choice, api.NewFieldError("tool_choice", "must be auto, none, required, one function or allowed_tools")
	}
	return choice, nil
}

// readToolName returns the flattened name in a reference to a tool, or "" for a hosted tool.
func readToolName(reference gjson.Result) string {
	name := cmp.Or(reference.Get("function.name").Str, reference.Get("name").Str)
	if name == "" {
		return ""
	}
	return flattenName(reference.Get("namespace").Str, name)
}

// readAllowedTools reads a tool_choice of type allowed_tools. Chat completions nest its fields, and Responses do not.
func readAllowedTools(value gjson.Result, choice *generate.ToolChoice) error {
	if nested := value.Get("allowed_tools"); nested.Exists() {
		value = nested
	}
	mode := cmp.Or(value.Get("mode").Str, "auto")
	if mode != "auto" && mode != "required" {
		return api.NewFieldError("tool_choice", "the mode of allowed_tools is %.40q, must be auto or required", mode)
	}
	tools := value.Get("tools")
	if !tools.IsArray() {
		return api.NewFieldError("tool_choice", "allowed_tools must have the list tools")
	}
	choice.Required = mode == "required"
	choice.Allowed = []string{}
	tools.ForEach(func(_, reference gjson.Result) bool {
		if name := readToolName(reference); name != "" {
			choice.Allowed = append(choice.Allowed, name)
		}
		return true
	})
	return nil
}
