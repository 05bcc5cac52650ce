// Package syntax holds the syntaxes for reasoning and tool calls of the published chat templates.
// The bundle gives all of them to every architecture, since a fine-tuned or distilled model often
// has another family's template.
//
// The host itself knows <think> and three calls in <tool_call> tags: JSON (Hermes, Qwen3, Granite 4,
// SmolLM3), <function=> (Qwen3.5, Qwen4, LFM3, Nemotron 3) and <arg_key> (GLM-4.7, Flint).
package syntax

import (
	"slices"

	"github.com/archhost/archhost/sdk"
)

// All returns the syntaxes. Where several match one template, the most specific is first.
func All() []sdk.Syntax { return slices.Concat(messages, tagged, named, lists) }

func enclose(opener, closer string) sdk.Delimiters {
	return sdk.Delimiters{Open: opener, Close: closer}
}

// encloseInTags returns the delimiters of an XML element.
func encloseInTags(name string) sdk.Delimiters { return enclose("<"+name+">", "</"+name+">") }

func listCalls(forms ...sdk.CallSyntax) []sdk.CallSyntax { return forms }
