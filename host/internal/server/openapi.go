package server

import (
	"encoding/json"
	"net/http"
	"reflect"
	"regexp"
	"slices"
	"strings"

	"github.com/invopop/jsonschema"

	"github.com/archhost/archhost/host/internal/server/api"
	"github.com/archhost/archhost/host/internal/text/plainjson"
)

// object is a JSON object of the OpenAPI document.
type object = map[string]any

// pathParameter matches the name of a wildcard in an http.ServeMux pattern.
var pathParameter = regexp.MustCompile(`\{(\w+)`)

// buildOpenAPIPaths describes routes by reflection on their request and response types. It takes
// about 20 ms and /openapi.json needs no key, so the handler caches the result.
func buildOpenAPIPaths(routes []api.Route) json.RawMessage {
	paths := object{}
	for _, route := range routes {
		paths[formatPath(route.Path)] = object{strings.ToLower(route.Method): describeOperation(route)}
	}
	return plainjson.Marshal(paths)
}

func (h *handler) writeOpenAPI(c *api.Context) error {
	return c.WriteJSON(http.StatusOK, object{
		"openapi": "3.1.0",
		"info":    object{"title": "Archhost", "version": h.Version},
		"paths":   h.getOpenAPIPaths(),
		"components": object{"securitySchemes": object{
			"bearer": object{"type": "http", "scheme": "bearer"},
			"header": object{"type": "apiKey", "in": "header", "name": "x-api-key"},
		}},
	})
}

func describeOperation(r api.Route) object {
	content := describeJSONContent(r.Response)
	if r.Response == nil {
		content = object{r.MediaType: object{}}
	}
	operation := object{"summary": r.Summary, "responses": object{
		"200":     object{"description": "The response", "content": content},
		"default": object{"description": "An error", "content": describeJSONContent(r.FormatError(&api.Error{}))},
	}}
	if r.Request != nil {
		operation["requestBody"] = object{"required": true, "content": describeJSONContent(r.Request)}
	}
	if r.CanStream {
		content["text/event-stream"] = object{}
	}
	if r.HasModelQuery {
		operation["parameters"] = []object{{"name": "model", "in": "query", "schema": object{"type": "string"}}}
	}
	if match := pathParameter.FindStringSubmatch(r.Path); match != nil {
		operation["parameters"] = []object{{"name": match[1], "in": "path", "required": true, "schema": object{"type": "string"}}}
	}
	if !r.Public {
		operation["security"] = []object{{"bearer": []string{}}, {"header": []string{}}}
	}
	return operation
}

func describeJSONContent(body any) object {
	if body == nil {
		return nil
	}
	return object{"application/json": object{"schema": reflectSchema(reflect.TypeOf(body))}}
}

func reflectSchema(t reflect.Type) *jsonschema.Schema {
	reflector := jsonschema.Reflector{
		Anonymous: true, DoNotReference: true, AllowAdditionalProperties: true, RequiredFromJSONSchemaTags: true,
		Mapper: getCustomSchema,
	}
	schema := reflector.ReflectFromType(t)
	schema.Version = ""
	return schema
}

// getCustomSchema covers the types whose JSON does not mirror their fields.
func getCustomSchema(t reflect.Type) *jsonschema.Schema {
	text := &jsonschema.Schema{Type: "string"}
	anyOf := func(alternatives ...*jsonschema.Schema) *jsonschema.Schema {
		return &jsonschema.Schema{AnyOf: alternatives}
	}
	switch t {
	case reflect.TypeFor[json.RawMessage]():
		return &jsonschema.Schema{}
	case reflect.TypeFor[api.ImageSource]():
		type object api.ImageSource
		return anyOf(text, reflectSchema(reflect.TypeFor[object]()), &jsonschema.Schema{Type: "null"})
	case reflect.TypeFor[api.Prompts]():
		return anyOf(reflectSchema(reflect.TypeFor[api.StringOrList[int32]]()), reflectSchema(reflect.TypeFor[[]api.StringOrList[int32]]()))
	}
	if t.Kind() == reflect.Slice && isRecursiveList(t) {
		return &jsonschema.Schema{Type: "array", Items: &jsonschema.Schema{Type: "object"}}
	}
	if strings.HasPrefix(t.Name(), "StringOrList[") {
		return anyOf(text, reflectSchema(t.Field(1).Type), &jsonschema.Schema{Type: "null"})
	}
	return nil
}

// isRecursiveList reports whether the elements of a slice type are structs with a field of that type.
func isRecursiveList(t reflect.Type) bool {
	return t.Elem().Kind() == reflect.Struct &&
		slices.ContainsFunc(reflect.VisibleFields(t.Elem()), func(field reflect.StructField) bool { return field.Type == t })
}
