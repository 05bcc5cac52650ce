package syntax

import "github.com/archhost/archhost/sdk"

// named are the syntaxes in which the tool's name precedes one object of arguments.
var named = []sdk.Syntax{
	{ // Gemma 4, which may repeat <|channel>, and open and close its thought channel again after the text
		Detect:    []string{"<|tool_call>call:"},
		Reasoning: new(enclose("<|channel>thought\n", "\n<channel|>")),
		Text:      []sdk.Delimiters{enclose("", "<channel|>"), enclose("<|channel>", "<channel|>")},
		Calls: listCalls(sdk.CallSyntax{
			Call:   enclose("<|tool_call>", "<tool_call|>"),
			Header: "call:{name}", Notation: sdk.NotationBareKeys, Quote: enclose(`<|"|>`, `<|"|>`),
		}),
	},
	{ // Magistral and Ministral 3
		Detect:    []string{"[/THINK]"},
		Reasoning: new(enclose("[THINK]", "[/THINK]")),
	},
	{ // Mistral Small 3.2
		Detect: []string{"[TOOL_CALLS]", "[CALL_ID]"},
		Calls:  listCalls(mistralCallWithID, mistralCall),
	},
	{ // Ministral 3, Devstral and later
		Detect: []string{"[TOOL_CALLS]", "[ARGS]"},
		Calls:  listCalls(mistralCall),
	},
	{ // DeepSeek V3 and R1
		Detect: []string{"<｜tool▁sep｜>", "```json"},
		Calls: listCalls(sdk.CallSyntax{
			Group: deepSeekGroup, Call: deepSeekCall, BetweenCalls: "\n",
			Header: "function<｜tool▁sep｜>{name}\n```json\n", Notation: sdk.NotationJSON, End: "\n```",
		}),
	},
	{ // DeepSeek V3.1
		Detect:         []string{"<｜tool▁sep｜>"},
		Reasoning:      new(encloseInTags("think")),
		EnableVariable: "thinking",
		Calls:          listCalls(sdk.CallSyntax{Group: deepSeekGroup, Call: deepSeekCall, Header: "{name}<｜tool▁sep｜>", Notation: sdk.NotationJSON}),
	},
	{ // Kimi K2 and Kimi Linear, whose templates may print only the id, which holds the name
		Detect: []string{"<|tool_calls_section_begin|>"},
		Calls: listCalls(
			newKimiCall("<|tool_calls_section_begin|>", "<|tool_call_begin|>"),
			newKimiCall("<|tool_call_begin|>", ""), // the model may not open the section
		),
	},
	{ // Functionary 3.1
		Detect: []string{"<function=", "<|start_header_id|>"},
		Calls:  listCalls(sdk.CallSyntax{Call: enclose("<function=", "</function>"), Header: "{name}>", Notation: sdk.NotationJSON}),
	},
}

var (
	deepSeekGroup = enclose("<｜tool▁calls▁begin｜>", "<｜tool▁calls▁end｜>")
	deepSeekCall  = enclose("<｜tool▁call▁begin｜>", "<｜tool▁call▁end｜>")

	mistralCall       = sdk.CallSyntax{Call: enclose("[TOOL_CALLS]", ""), ID: "{id}", Header: "{name}[ARGS]", Notation: sdk.NotationJSON}
	mistralCallWithID = sdk.CallSyntax{Call: enclose("[TOOL_CALLS]", ""), ID: "{id}", Header: "{name}[CALL_ID]{id}[ARGS]", Notation: sdk.NotationJSON}
)

func newKimiCall(groupOpener, callOpener string) sdk.CallSyntax {
	const id = "functions.{name}:{index}"
	return sdk.CallSyntax{
		Group: enclose(groupOpener, "<|tool_calls_section_end|>"), Call: enclose(callOpener, "<|tool_call_end|>"),
		ID: id, Header: id + "<|tool_call_argument_begin|>", Notation: sdk.NotationJSON,
	}
}
