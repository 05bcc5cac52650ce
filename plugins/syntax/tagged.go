package syntax

import "github.com/archhost/archhost/sdk"

// tagged are the syntaxes in which each argument has its own tags.
var tagged = []sdk.Syntax{
	{ // DeepSeek V4.1
		Detect: []string{"｜DSML｜ calls>"},
		Calls:  listCalls(newDSMLCall("｜DSML｜ ", "calls")),
	},
	{ // DeepSeek V3.2
		Detect: []string{"｜DSML｜", "function_calls>"},
		Calls:  listCalls(newDSMLCall("｜DSML｜", "function_calls")),
	},
	{ // DeepSeek V4
		Detect: []string{"｜DSML｜", "tool_calls>"},
		Calls:  listCalls(newDSMLCall("｜DSML｜", "tool_calls")),
	},
	{ // MiniMax M2
		Detect: []string{"<minimax:tool_call>"},
		Calls: listCalls(sdk.CallSyntax{
			Group:        enclose("<minimax:tool_call>\n", "\n</minimax:tool_call>"),
			BetweenCalls: "\n",
			Name:         enclose(`<invoke name="`, "\">\n"),
			Key:          enclose(`<parameter name="`, `">`),
			Value:        enclose("", "</parameter>\n"),
			End:          "</invoke>",
		}),
	},
	{ // MiniMax M3, whose calls have no form here
		Detect:    []string{"<mm:think>"},
		Reasoning: new(encloseInTags("mm:think")),
	},
	{ // Seed-OSS
		Detect:         []string{"<seed:tool_call>"},
		Reasoning:      new(encloseInTags("seed:think")),
		BudgetVariable: "thinking_budget",
		Calls:          listCalls(newFunctionCall("seed:tool_call", enclose("", "</parameter>\n"))),
	},
	{ // ZAYA1
		Detect: []string{"<zyphra_tool_call>"},
		Calls:  listCalls(newFunctionCall("zyphra_tool_call", enclose("\n", "\n</parameter>\n"))),
	},
	{ // Ling 3
		Detect: []string{"<role>ASSISTANT</role>", "<arg_key>"},
		Calls: listCalls(sdk.CallSyntax{
			Call:         enclose("<tool_call>", "\n</tool_call>"),
			BetweenCalls: "\n",
			Name:         enclose("", "\n"),
			Key:          enclose("<arg_key>", "</arg_key>\n"),
			Value:        encloseInTags("arg_value"),
		}),
	},
	{ // K2-Horizon
		Detect:    []string{"<ifm|tool_calls>", "<ifm|arg_key>"},
		Reasoning: new(enclose("<ifm|think>\n", "</ifm|think>")),
		Calls:     listCalls(newKeyValueCall("ifm|", "", "\n", enclose("<ifm|tool_calls>\n", "\n</ifm|tool_calls>"))),
	},
	{ // Hunyuan 3
		Detect:    []string{":opensource", "<tool_sep{}>"},
		Reasoning: new(encloseInTags("think:opensource")),
		Calls: listCalls(newKeyValueCall("", ":opensource", "<tool_sep:opensource>\n",
			enclose("<tool_calls:opensource>\n", "\n</tool_calls:opensource>"))),
	},
	{ // GLM-4.5 and 4.6
		Detect: []string{"<tool_call>", "</arg_key>\n<arg_value>"},
		Calls:  listCalls(newKeyValueCall("", "", "\n", sdk.Delimiters{})),
	},
	{ // Laguna XS, whose template spells the same newlines as escapes
		Detect: []string{"<tool_call>", `</arg_key>\n`},
		Calls:  listCalls(newKeyValueCall("", "", "\n", sdk.Delimiters{})),
	},
	{ // Kimi K3
		Detect:         []string{"<|open|>", "<|sep|>", "<|end_of_msg|>"},
		Reasoning:      new(enclose("<|open|>think<|sep|>", "<|close|>think<|sep|>")),
		EnableVariable: "thinking",
		Text:           []sdk.Delimiters{enclose("<|open|>response<|sep|>", "<|close|>response<|sep|>"), enclose("", "<|close|>message<|sep|>")},
		Calls: listCalls(sdk.CallSyntax{
			Group:         enclose("<|open|>tools<|sep|>", "<|close|>tools<|sep|>"),
			Header:        `<|open|>call tool="{name}" index="{index}"<|sep|>`,
			Key:           enclose(`<|open|>argument key="`, `"`),
			Value:         enclose(` type="string"<|sep|>`, "<|close|>argument<|sep|>"),
			JSONValueOpen: ` type="{type}"<|sep|>`,
			End:           "<|close|>call<|sep|>",
		}),
	},
}

// newDSMLCall returns DeepSeek's form, with a prefix in each tag's name.
func newDSMLCall(prefix, groupTag string) sdk.CallSyntax {
	return sdk.CallSyntax{
		Group:         enclose("<"+prefix+groupTag+">\n", "\n</"+prefix+groupTag+">"),
		BetweenCalls:  "\n",
		Name:          enclose("<"+prefix+`invoke name="`, "\">\n"),
		Key:           enclose("<"+prefix+`parameter name="`, `"`),
		Value:         enclose(` string="true">`, "</"+prefix+"parameter>\n"),
		JSONValueOpen: ` string="false">`,
		End:           "</" + prefix + "invoke>",
	}
}

// newFunctionCall returns Qwen3-Coder's form inside another tag.
func newFunctionCall(tag string, value sdk.Delimiters) sdk.CallSyntax {
	return sdk.CallSyntax{
		Call:         enclose("<"+tag+">\n", "\n</"+tag+">"),
		Bare:         true,
		BetweenCalls: "\n",
		Name:         enclose("<function=", ">\n"),
		Key:          enclose("<parameter=", ">"),
		Value:        value,
		End:          "</function>",
	}
}

// newKeyValueCall returns GLM's form with one tag on each line, and with a prefix and a suffix in each tag's name.
func newKeyValueCall(prefix, suffix, afterName string, group sdk.Delimiters) sdk.CallSyntax {
	encloseLine := func(tag string) sdk.Delimiters {
		delimiters := encloseInTags(prefix + tag + suffix)
		delimiters.Close += "\n"
		return delimiters
	}
	return sdk.CallSyntax{
		Group:        group,
		Call:         encloseInTags(prefix + "tool_call" + suffix),
		BetweenCalls: "\n",
		Name:         enclose("", afterName),
		Key:          encloseLine("arg_key"),
		Value:        encloseLine("arg_value"),
	}
}
