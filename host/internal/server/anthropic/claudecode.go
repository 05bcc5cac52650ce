package anthropic

import (
	"encoding/json"
	"maps"
	"regexp"
	"strings"

	"github.com/archhost/archhost/host/internal/server/api"
	"github.com/archhost/archhost/host/internal/text/plainjson"
)

// billingHeader begins the first line of Claude Code's system prompt, which differs between conversations.
const billingHeader = "x-anthropic-billing-header:"

// removeBillingHeader removes that line, so that conversations share a prefix in the prefix cache.
func removeBillingHeader(system string) string {
	if strings.HasPrefix(system, billingHeader) {
		_, system, _ = strings.Cut(system, "\n")
	}
	return system
}

// legacyUserID matches the metadata.user_id of Claude Code before 2.1.78.
var legacyUserID = regexp.MustCompile(`^(user_[0-9a-f]+_account_[0-9a-f-]*)_session_[0-9a-f-]+$`)

// removeSessionID removes the per-conversation part of Claude Code's metadata.user_id, so that one
// user's conversations share a prefix cache scope. It returns any other id unchanged.
func removeSessionID(userID string) string {
	if match := legacyUserID.FindStringSubmatch(userID); match != nil {
		return match[1]
	}
	// Later versions send a JSON object with device_id, account_uuid and session_id.
	var fields map[string]json.RawMessage
	if len(userID) > maxUserIDLength || api.Unmarshal([]byte(userID), &fields) != nil || fields["device_id"] == nil {
		return userID
	}
	maps.DeleteFunc(fields, func(name string, _ json.RawMessage) bool { return strings.HasSuffix(name, "session_id") })
	return string(plainjson.Marshal(fields))
}

// maxUserIDLength bounds the ids that are parsed as JSON, in bytes.
const maxUserIDLength = 4096
