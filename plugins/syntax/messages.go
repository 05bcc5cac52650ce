package syntax

import "github.com/archhost/archhost/sdk"

// messages are the syntaxes in which reasoning, text and each call are separate messages of a turn.
var messages = []sdk.Syntax{
	{ // Harmony (gpt-oss). The recipient comes before or after the channel.
		Detect:      []string{"<|channel|>", "<|start|>assistant", "functions."},
		MessageOpen: "<|start|>assistant",
		Reasoning:   new(enclose("<|channel|>analysis<|message|>", "<|end|>")),
		Text:        []sdk.Delimiters{enclose("<|channel|>final<|message|>", "<|end|>"), enclose("<|channel|>{any}<|message|>", "<|end|>"), enclose(" to={any}<|message|>", "<|end|>")},
		Calls: listCalls(
			sdk.CallSyntax{Header: "<|channel|>commentary to=functions.{name} <|constrain|>json<|message|>", Notation: sdk.NotationJSON},
			sdk.CallSyntax{Header: "<|channel|>commentary to=functions.{name}{any}<|message|>", Notation: sdk.NotationJSON},
			sdk.CallSyntax{Header: "<|channel|>analysis to=functions.{name}{any}<|message|>", Notation: sdk.NotationJSON},
			sdk.CallSyntax{Header: " to=functions.{name}{any}<|message|>", Notation: sdk.NotationJSON},
			// Without the namespace, only an offered tool is a recipient.
			sdk.CallSyntax{Header: "<|channel|>commentary to={name}{any}<|message|>", Bare: true, Notation: sdk.NotationJSON},
			sdk.CallSyntax{Header: "<|channel|>analysis to={name}{any}<|message|>", Bare: true, Notation: sdk.NotationJSON},
			sdk.CallSyntax{Header: " to={name}{any}<|message|>", Bare: true, Notation: sdk.NotationJSON},
		),
	},
	{ // Muse Glimmer and Muse Spark
		Detect:      []string{"<atem:function_calls>", "<|eom|>"},
		MessageOpen: "<|start|>assistant",
		Reasoning:   new(enclose(" to=self<|message|>", "<|eom|>")),
		Text:        []sdk.Delimiters{enclose(" to=user<|message|>", "<|eom|>"), enclose(" to={any}<|message|>", "<|eom|>"), enclose("<|message|>", "<|eom|>")},
		Calls:       listCalls(newMuseCall(" to={name}<|message|><atem:function_calls>\n"), newMuseCall("")),
	},
	{ // Inkling 1 and 2
		Detect:      []string{"<|message_model|>", "<|content_invoke_tool_json|>"},
		MessageOpen: "<|message_model|>",
		Reasoning:   new(enclose("<|content_thinking|>", "<|end_message|>")),
		Text:        []sdk.Delimiters{enclose("<|content_text|>", "<|end_message|>")},
		Calls: listCalls(
			sdk.CallSyntax{Header: `{name}<|content_invoke_tool_json|>{"name":"{name}","args":`, Notation: sdk.NotationJSON, End: "}"},
			sdk.CallSyntax{Header: "{name}<|content_invoke_tool_json|>", ArgumentsKey: "args"},
			sdk.CallSyntax{Header: "<|content_invoke_tool_json|>", ArgumentsKey: "args"},
		),
	},
	{ // Solar Open
		Detect:      []string{"<|begin|>assistant", "<|tool_call:args|>"},
		MessageOpen: "<|begin|>assistant",
		Reasoning:   new(enclose("<|think|>", "<|end|>")),
		Text:        []sdk.Delimiters{enclose("<|content|>", "<|end|>")},
		Calls: listCalls(sdk.CallSyntax{
			Group:  enclose("<|tool_calls|>", ""),
			Call:   enclose("<|tool_call:begin|>", "<|tool_call:end|>"),
			Header: "{id}<|tool_call:name|>{name}<|tool_call:args|>", Notation: sdk.NotationJSON,
		}),
	},
	{ // Olala
		Detect:      []string{"<|channel_start|>", "<toolcalls>"},
		MessageOpen: "<|channel_start|>",
		Reasoning:   new(enclose("analysis<|content|>", "<|channel_end|>")),
		Text:        []sdk.Delimiters{enclose("final<|content|>", "<|channel_end|>")},
		Calls: listCalls(sdk.CallSyntax{
			Group:  enclose("tools<|content|><toolcalls>", "</toolcalls>"),
			Header: `<call id="{id}"><name>{name}</name><arguments>`, Notation: sdk.NotationJSON, End: "</arguments></call>",
		}),
	},
}

// newMuseCall returns a call that follows prefix. A second call in the same message has none.
func newMuseCall(prefix string) sdk.CallSyntax {
	return sdk.CallSyntax{
		Call:   enclose("", "\n</atem:function_calls>"),
		Header: prefix + "<atem:invoke name=\"{name}\">\n",
		Key:    enclose(`<atem:parameter name="`, `">`),
		Value:  enclose("", "</atem:parameter>\n"),
		End:    "</atem:invoke>",
	}
}
