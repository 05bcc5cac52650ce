package server

import (
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
)

const strictSchema = `{"type":"object","$defs":{"code":{"type":"string","pattern":"^[A-Z]{3}$"}},"properties":{
	"code":{"$ref":"#/$defs/code"},"size":{"enum":["S","M","007"]},"note":{"type":["string","null"],"maxLength":4},
	"n":{"type":"integer","minimum":1,"maximum":9},"flags":{"type":"array","items":{"type":"boolean"},"maxItems":2}},
	"required":["code","size","n"],"additionalProperties":false}`

// With no script, the scriptedProgram outputs the stop token if it is allowed, and otherwise a random allowed token.
func TestConstraintsHoldUnderRandomSampling(t *testing.T) {
	format := `{"type":"json_schema","name":"n","strict":true,"schema":` + strictSchema + `}`
	for name, template := range map[string]string{"plain": plainTemplate, "may think": agentTemplate, "thinks": plainTemplate + "<think>{# </think> #}"} {
		f := startServer(t, &scriptedProgram{template: template})
		for _, c := range []struct{ path, fields, text string }{
			{chatPath, `"response_format":{"type":"json_schema","json_schema":` + format + `}`, "choices.0.message.content"},
			{"/v1/responses", `"text":{"format":` + format + `}`, `output.#(type=="message").content.0.text`},
			{"/v1/messages", `"output_config":{"format":` + format + `}`, `content.#(type=="text").text`},
			{"/v1/completions", `"ignore_eos":true,"json_schema":` + strictSchema, "choices.0.text"},
			{"/completion", `"json_schema":` + strictSchema, "content"},
		} {
			for range 5 {
				assertMatchesSchema(t, strictSchema, f.sendOK(c.path, buildDefaultBody(`"max_tokens":1000,`+c.fields)).get(c.text).Str)
			}
		}
		text := f.sendOK(chatPath, buildDefaultBody(`"max_tokens":100,"grammar":"root ::= (\"yes\" | \"no\") [0-9]{2}"`)).get("choices.0.message.content").Str
		if !regexp.MustCompile(`^(yes|no)\d\d$`).MatchString(text) {
			t.Errorf("%s: the grammar let through %q", name, text)
		}
	}
}

func TestAFormatDoesNotConstrainReasoningOrToolCalls(t *testing.T) {
	f := startServer(t, &scriptedProgram{})
	const object = `"response_format":{"type":"json_object"}`
	f.setOutputs(`<think>not JSON</think>{"a": 1} and more`)
	got := f.completeChat(object)
	assertEqual(t, list(got.Reasoning, strings.TrimSpace(got.Text), got.Finish), list("not JSON", `{"a": 1}`, "stop"))
	const quoting = `{"a": "<function=f></function>"}`
	tagged := startServer(t, &scriptedProgram{template: plainTemplate + "{# <tool_call> <function= <parameter= #}"})
	tagged.setOutputs(quoting)
	assertEqual(t, tagged.completeChat(object+","+toolF), chatResult{Text: quoting, Finish: "stop"})
	f.setOutputs(jsonCall)
	assertEqual(t, f.completeChat(object+","+toolF), chatResult{Calls: exampleCall, Finish: "tool_calls"})
}

func TestForcedCallsInEachFamily(t *testing.T) {
	tools := `"max_tokens":1500,"tools":[{"type":"function","function":{"name":"order","parameters":` + strictSchema + `}},{"type":"function","function":{"name":"wait"}}]`
	for _, family := range families {
		t.Run(family.template, func(t *testing.T) {
			f := startServer(t, &scriptedProgram{template: readPublishedTemplate(t, family.template)})
			f.setOutputs(family.script) // what the model would write anyway must be allowed
			assertEqual(t, f.completeChat(toolF+`,"tool_choice":"required"`), chatResult{Reasoning: family.reasoning, Calls: exampleCall, Finish: "tool_calls"})

			f.setOutputs("")
			for range 5 {
				result := f.sendOK(chatPath, buildDefaultBody(tools+`,"tool_choice":{"type":"function","function":{"name":"order"}}`)).get("choices.0")
				assertEqual(t, result.Get("[finish_reason,message.content,message.tool_calls.#.function.name]").Raw, `["tool_calls",null,["order"]]`)
				assertMatchesSchema(t, strictSchema, result.Get("message.tool_calls.0.function.arguments").Str)
			}
			assertEqual(t, f.sendOK(chatPath, buildDefaultBody(tools+`,"tool_choice":{"function":{"name":"wait"}}`)).get("choices.0.message.tool_calls.0.function.arguments").Str, "{}")
		})
	}
}

// No grammar enforces these keywords. The scripts call f with exampleArguments.
func TestAForcedCallNeverBreaksItsSchema(t *testing.T) {
	readable := filepath.Join(t.TempDir(), "schema.json")
	if err := os.WriteFile(readable, []byte("{}"), 0o600); err != nil {
		t.Fatal(err)
	}
	for _, family := range families {
		t.Run(family.template, func(t *testing.T) {
			f := startServer(t, &scriptedProgram{template: readPublishedTemplate(t, family.template)})
			f.setOutputs(family.script)
			for _, c := range []struct{ p, o, root, expectedError string }{
				{p: `,"not":{"const":"y"}`},
				{p: `,"not":{"pattern":"^x"}`, expectedError: "'/p'"},
				{o: `,"not":{"required":["q"]}`},
				{o: `,"not":{"required":["k"]}`, expectedError: "'/o'"},
				{root: `,"dependentRequired":{"p":["b"]}`},
				{root: `,"dependentRequired":{"p":["q"]}`, expectedError: "'q' required"},
				{root: `,"not":{"properties":{"p":{"pattern":"^(?!x)"}}}`},
				{root: `,"not":{"properties":{"p":{"pattern":"^(?!y)"}}}`, expectedError: "'not' failed"},
				{root: `,"not":{"items":[{}],"type":"array"}`}, // valid only in older drafts
				{root: `,"$ref":"file:///` + strings.TrimPrefix(filepath.ToSlash(readable), "/") + `"`, expectedError: "not a valid schema"},
			} {
				schema := `{"type":"object","properties":{"p":{"type":"string"` + c.p + `},"b":{"type":"boolean"},"o":{"type":"object"` + c.o + `}}` + c.root + `}`
				fields := `"tool_choice":"required","tools":[{"function":{"name":"f","parameters":` + schema + `}}]`
				if c.expectedError == "" {
					assertEqual(t, f.completeChat(fields).Calls, exampleCall)
					continue
				}
				a := f.send(chatPath, buildDefaultBody(fields))
				assertEqual(t, list(schema, a.status, a.get("error.param").Str), list(schema, http.StatusBadRequest, "tools"))
				assertContains(t, a.get("error.message").Str, "parameters of f", c.expectedError)
			}
		})
	}
}

func TestEachAPIForcesACall(t *testing.T) {
	f := startServer(t, &scriptedProgram{template: plainTemplate})
	for _, choice := range []string{`{"type":"any"}`, `{"type":"tool","name":"order"}`} {
		result := f.sendOK("/v1/messages", buildDefaultBody(`"tools":[{"name":"order","input_schema":`+strictSchema+`}],"tool_choice":`+choice))
		assertMatchesSchema(t, strictSchema, result.get("content.0.input").Raw)
	}
	for _, choice := range []string{`"required"`, `{"type":"function","name":"order"}`} {
		result := f.sendOK("/v1/responses", buildDefaultBody(`"tools":[{"type":"function","name":"order","parameters":`+strictSchema+`}],"tool_choice":`+choice))
		assertMatchesSchema(t, strictSchema, result.get("output.0.arguments").Str)
	}
}

func TestUnusualSchemasAreAcceptedAndInvalidOnesRejected(t *testing.T) {
	f := startServer(t, &scriptedProgram{})
	for _, parameters := range []string{`{"type":"object","properties":{}}`, `{}`, `{"properties":{"s":{"type":"string","maxLength":65536}}}`} {
		for _, choice := range []string{"auto", "required"} {
			f.sendOK(chatPath, buildDefaultBody(fmt.Sprintf(`"max_tokens":200,"tool_choice":%q,"tools":[{"type":"function","function":{"name":"f","parameters":%s}}]`, choice, parameters)))
		}
	}
	const broken = `{"type":"object","properties":{"zip":{"type":"string","pattern":"^(["}}}`
	for fields, expected := range map[string][]string{
		`"response_format":{"type":"json_schema","json_schema":{"strict":true,"schema":` + broken + `}}`:                           {"response_format.json_schema.schema", "zip", "pattern"},
		`"tool_choice":"required","tools":[{"type":"function","function":{"name":"f","strict":true,"parameters":` + broken + `}}]`: {"tools", "parameters of f", "zip"},
		`"response_format":{"type":"json_schema"}`:                            {"response_format", "no schema"},
		`"grammar":"root ::= missing"`:                                        {"grammar", "missing"},
		`"grammar":"root ::= \"a\"","response_format":{"type":"json_object"}`: {"response_format", "with grammar"},
	} {
		a := f.send(chatPath, buildDefaultBody(fields))
		assertEqual(t, list(a.status, a.get("error.param").Str), list(http.StatusBadRequest, expected[0]))
		assertContains(t, a.get("error.message").Str, expected...)
	}
}
