package llamacpp

import (
	"encoding/json"

	"github.com/tidwall/gjson"

	"github.com/archhost/archhost/host/internal/text/plainjson"
)

// selectResponseFields implements response_fields: it returns the values at paths, such as
// timings/prompt_n, with each path as the key. A path that the response lacks is omitted.
func selectResponseFields(response *completion, paths []string) map[string]json.RawMessage {
	values := map[string]gjson.Result{}
	for name, value := range gjson.ParseBytes(plainjson.Marshal(response)).Map() {
		values[name] = value
		for memberName, member := range value.Map() { // a completion nests objects one level deep
			values[name+"/"+memberName] = member
		}
	}
	selected := map[string]json.RawMessage{}
	for _, path := range paths {
		if value, ok := values[path]; ok && selected[path] == nil {
			selected[path] = json.RawMessage(value.Raw)
		}
	}
	return selected
}
