package api

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"strconv"
	"strings"
	"unicode/utf8"

	jsonv2 "github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	"github.com/tidwall/gjson"
)

// decodeOptions matches encoding/json: the last duplicate name wins, and invalid UTF-8 is replaced.
var decodeOptions = jsonv2.JoinOptions(jsontext.AllowDuplicateNames(true), jsontext.AllowInvalidUTF8(true),
	jsonv2.WithUnmarshalers(jsonv2.JoinUnmarshalers(jsonv2.UnmarshalFromFunc(decodeInt), jsonv2.UnmarshalFromFunc(decodeTokens))))

// Unmarshal decodes request JSON. It is several times faster than encoding/json, and runs a field's
// custom decoder in the same pass.
func Unmarshal(text []byte, target any) error { return jsonv2.Unmarshal(text, target, decodeOptions) }

// decodeBody decodes the body as JSON, regardless of its Content-Type. If target has the method
// ListUnsupportedFields, it rejects those fields.
func (c *Context) decodeBody(target any) error {
	maxBytes := MaxBodyBytes
	withImages, takesImages := target.(imageRequest)
	if takesImages {
		maxBytes = MaxBodyBytesWithImages
	}
	body, err := c.readBody(maxBytes)
	if err != nil {
		return err
	}
	bodySize := len(body)
	defer c.Memory.shrinkBody(0, bodySize)
	body = bytes.TrimPrefix(body, []byte("\uFEFF"))
	if !utf8.Valid(body) { // a json.RawMessage would copy invalid bytes into the response
		body = bytes.ToValidUTF8(body, []byte("\uFFFD"))
	}
	var size jsonSize
	size.addText(body)
	if err := size.checkBodyLimits(); err != nil {
		return err
	}
	if err := cmp.Or(c.Memory.growBody(0, len(body)), c.Memory.Grow(size.estimateMemory())); err != nil {
		return err
	}
	if err := Unmarshal(body, target); err != nil {
		if _, isSyntaxError := errors.AsType[*jsontext.SyntacticError](err); isSyntaxError && bodySize > MaxBodyBytes {
			return newBodySizeError("the body is not JSON with images, and", MaxBodyBytes)
		}
		return convertDecodeError(err)
	}
	if takesImages {
		imageBytes := withImages.CountImageBytes()
		if bodySize-imageBytes > MaxBodyBytes {
			return newBodySizeError("the body without its images", MaxBodyBytes)
		}
		c.Memory.shrinkBody(0, len(body))
		// An image is retained as base64 and as a file.
		if err := cmp.Or(c.Memory.Grow(len(body)-imageBytes), c.Memory.GrowImages(2*imageBytes)); err != nil {
			return err
		}
	}
	request, ok := target.(interface{ ListUnsupportedFields() []UnsupportedFields })
	if !ok {
		return nil
	}
	return checkUnsupportedFields(gjson.ParseBytes(body), request.ListUnsupportedFields())
}

var kindNames = map[jsontext.Kind]string{'"': "string", '0': "number", 't': "boolean", 'f': "boolean", '[': "array", '{': "object"}

// convertDecodeError returns a validation error that names the field.
func convertDecodeError(err error) error {
	if syntaxError, ok := errors.AsType[*jsontext.SyntacticError](err); ok {
		return NewFieldError("body", "not JSON: %w at byte %d", syntaxError.Err, syntaxError.ByteOffset)
	}
	semanticError, ok := errors.AsType[*jsonv2.SemanticError](err)
	if !ok {
		return err
	}
	field := formatFieldPath(semanticError.JSONPointer)
	if expected, ok := errors.AsType[expectedTypeError](err); ok {
		return NewFieldError(field, "%w", expected)
	}
	return NewFieldError(field, "cannot be this JSON %s", cmp.Or(kindNames[semanticError.JSONKind], "value"))
}

// formatFieldPath formats the JSON pointer /messages/0/role as messages[0].role.
func formatFieldPath(pointer jsontext.Pointer) (field string) {
	for segment := range pointer.Tokens() {
		if _, err := strconv.Atoi(segment); err == nil {
			field += "[" + segment + "]"
		} else {
			field += "." + segment
		}
	}
	return cmp.Or(strings.TrimPrefix(field, "."), "body")
}

// IsPresent reports whether a raw field is present and not null.
func IsPresent(field json.RawMessage) bool { return len(field) > 0 && string(field) != "null" }

// Override sets *target to *value unless value is nil.
func Override[T any](target, value *T) {
	if value != nil {
		*target = *value
	}
}
