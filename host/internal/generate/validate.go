package generate

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/dlclark/regexp2/v2"
	"github.com/santhosh-tekuri/jsonschema/v6"

	"github.com/archhost/archhost/host/internal/text/toolcall"
	"github.com/archhost/archhost/internal/worker"
)

// Validation runs in a worker, since a small schema can take exponential time.
const validationService = "schema"

var validator = worker.New(validationService, worker.Limits{Timeout: 2 * time.Second, Memory: 1 << 30, Children: 2})

func init() { worker.Register(validationService, serveValidation) }

// validateCall checks a call against its full schema, if the grammar could not enforce all of it.
func (p *PreparedRequest) validateCall(ctx context.Context, call *toolcall.Call) error {
	i := slices.IndexFunc(p.tools, func(t toolcall.Tool) bool { return t.Name == call.Name })
	if i < 0 || !p.needsValidation[call.Name] || p.tools[i].Parameters == nil {
		return nil
	}
	request := fmt.Appendf(nil, `{"Schema":%s,"Value":%s}`, p.tools[i].Parameters, call.Arguments)
	if _, err := validator.Call(ctx, request); err != nil {
		return cmp.Or(ctx.Err(), error(&FieldError{"tools", fmt.Errorf("parameters of %s: %w", call.Name, err)}))
	}
	return nil
}

func serveValidation(request []byte) ([]byte, error) {
	var v struct{ Schema, Value any }
	decoder := json.NewDecoder(bytes.NewReader(request))
	decoder.UseNumber()
	if err := decoder.Decode(&v); err != nil {
		return nil, err
	}
	schema, err := compileSchema(v.Schema)
	if err != nil {
		return nil, fmt.Errorf("not a valid schema: %.500s", collapseWhitespace(err.Error()))
	}
	if err := schema.Validate(v.Value); err != nil {
		_, details, _ := strings.Cut(err.Error(), "\n- ") // the first line names only the schema
		return nil, fmt.Errorf("the model's call violates a keyword that constrained decoding cannot enforce: %.500s", collapseWhitespace(details))
	}
	return nil, nil
}

// compileSchema compiles a schema. Without $schema, it uses the newest draft in which the schema is valid.
func compileSchema(document any) (schema *jsonschema.Schema, firstErr error) {
	const name = "urn:parameters"
	for _, draft := range []*jsonschema.Draft{jsonschema.Draft2020, jsonschema.Draft7, jsonschema.Draft4} {
		c := jsonschema.NewCompiler()
		c.DefaultDraft(draft)
		c.UseLoader(jsonschema.SchemeURLLoader{}) // the default would read the file that a $ref names
		c.UseRegexpEngine(compilePattern)
		err := c.AddResource(name, document)
		if err == nil {
			schema, err = c.Compile(name)
		}
		if err == nil {
			return schema, nil
		}
		firstErr = cmp.Or(firstErr, err)
	}
	return nil, firstErr
}

// pattern is a regex with lookaround, which package regexp lacks.
type pattern struct{ *regexp2.Regexp }

func compilePattern(text string) (jsonschema.Regexp, error) {
	re, err := regexp2.Compile(text, regexp2.RE2)
	return pattern{re}, err
}

func (p pattern) MatchString(text string) bool {
	matched, err := p.Regexp.MatchString(text)
	return matched && err == nil
}

func collapseWhitespace(text string) string { return strings.Join(strings.Fields(text), " ") }
