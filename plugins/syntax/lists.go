package syntax

import "github.com/archhost/archhost/sdk"

// lists are the syntaxes in which the calls are a list of JSON objects or of Python calls.
var lists = []sdk.Syntax{
	{ // Mistral 7B, Mixtral and Mistral Nemo
		Detect: []string{"[TOOL_CALLS]"},
		Calls:  listCalls(sdk.CallSyntax{Group: enclose("[TOOL_CALLS]", ""), List: true, Bare: true, BetweenCalls: " ", ID: "{id}", ArgumentsKey: "arguments"}),
	},
	{ // LFM2 and LFM2.5, where the template prints calls
		Detect: []string{"<|tool_call_start|>"},
		Calls:  lfmCalls,
	},
	{ // LFM2 and LFM2.5, where it does not
		Detect: []string{"List of tools: ", "<|im_start|>"},
		Calls:  lfmCalls,
	},
	{ // Llama 4, where the template asks for Python calls
		Detect: []string{"<|header_start|>", "func_name1("},
		Text:   llamaText,
		Calls:  listCalls(newPythonList("", ""), llamaJSONCall),
	},
	{ // Llama 4, where it asks for JSON
		Detect: []string{"<|header_start|>", "<|python_start|>"},
		Text:   llamaText,
		Calls:  listCalls(llamaJSONCall, newPythonList("", "")),
	},
	{ // Granite 3.2 and 3.3
		Detect:         []string{"<|start_of_role|>", "<response>"},
		Reasoning:      new(encloseInTags("think")),
		EnableVariable: "thinking",
		Text:           []sdk.Delimiters{encloseInTags("response")},
	},
	{ // Granite 3.1 to 3.3
		Detect: []string{"<|start_of_role|>", "<|tool_call|>"},
		Calls:  listCalls(newJSONList("<|tool_call|>", ""), newJSONList("<tool_call>", "")),
	},
	{ // Phi-4-mini
		Detect: []string{"<|/tool|>"},
		Calls:  listCalls(newJSONList("<|tool_call|>", "<|/tool_call|>"), newJSONList("functools", "")),
	},
	{ // Nemotron-H and Nemotron Nano 2
		Detect: []string{"<TOOLCALL>"},
		Calls:  listCalls(newJSONList("<TOOLCALL>", "</TOOLCALL>")),
	},
	{ // Apriel
		Detect: []string{"<tool_calls>["},
		Calls:  listCalls(newJSONList("<tool_calls>", "</tool_calls>")),
	},
	{ // MiniMax M1
		Detect: []string{"<beginning_of_sentence>", "<tool_calls>"},
		Calls:  listCalls(sdk.CallSyntax{Group: enclose("<tool_calls>\n", "\n</tool_calls>"), BetweenCalls: "\n", ArgumentsKey: "arguments"}),
	},
	{ // GigaChat 3.1
		Detect: []string{"<|function_call|>", "<|role_sep|>"},
		Calls:  listCalls(sdk.CallSyntax{Call: enclose("<|function_call|>", ""), Single: true, ArgumentsKey: "arguments"}),
	},
	{ // Apertus
		Detect:    []string{"<|tools_prefix|>"},
		Reasoning: new(enclose("<|inner_prefix|>", "<|inner_suffix|>")),
		Calls: listCalls(sdk.CallSyntax{
			Group: enclose("<|tools_prefix|>", "<|tools_suffix|>"), List: true, BetweenCalls: " ",
			Header: `{"{name}": `, Notation: sdk.NotationJSON, End: "}",
		}),
	},
	{ // Cohere's MoE models
		Detect:         []string{"<|START_TEXT|>"},
		Reasoning:      cohereReasoning,
		EnableVariable: "reasoning",
		Text:           []sdk.Delimiters{enclose("<|START_TEXT|>", "<|END_TEXT|>"), cohereResponse},
	},
	{ // Command R7B and Command A
		Detect:    []string{"<|START_RESPONSE|>"},
		Reasoning: cohereReasoning,
		Text:      []sdk.Delimiters{cohereResponse},
	},
	{
		Detect: []string{"<|START_ACTION|>"},
		Calls: listCalls(sdk.CallSyntax{
			Group: enclose("<|START_ACTION|>", "<|END_ACTION|>"), List: true, Call: enclose("\n    ", ""),
			Header: `{"tool_call_id": "{index}", "tool_name": "{name}", "parameters": `, Notation: sdk.NotationJSON, End: "}",
		}),
	},
	{ // Command R and Command R+
		Detect: []string{"<|CHATBOT_TOKEN|>", "Action:", "tool_name"},
		Calls: listCalls(sdk.CallSyntax{
			Group: enclose("Action:\n```json\n", "\n```"), List: true, Call: enclose("\n    ", ""),
			Header: "{\n        \"tool_name\": \"{name}\",\n        \"parameters\": ", Notation: sdk.NotationJSON, End: "\n    }",
		}),
	},
}

var (
	// LFM2 writes JSON if the system message asks for it.
	lfmCalls = listCalls(newPythonList("<|tool_call_start|>", "<|tool_call_end|>"), newJSONList("<|tool_call_start|>", "<|tool_call_end|>"))

	llamaText     = []sdk.Delimiters{enclose("<|python_start|>", "<|python_end|>")}
	llamaJSONCall = sdk.CallSyntax{Bare: true, ArgumentsKey: "parameters"}

	cohereReasoning = new(enclose("<|START_THINKING|>", "<|END_THINKING|>"))
	cohereResponse  = enclose("<|START_RESPONSE|>", "<|END_RESPONSE|>")
)

func newJSONList(opener, closer string) sdk.CallSyntax {
	return sdk.CallSyntax{Group: enclose(opener, closer), List: true, Bare: true, BetweenCalls: " ", ArgumentsKey: "arguments"}
}

func newPythonList(opener, closer string) sdk.CallSyntax {
	return sdk.CallSyntax{Group: enclose(opener, closer), List: true, Bare: true, BetweenCalls: " ", Header: "{name}(", Notation: sdk.NotationPython, End: ")"}
}
