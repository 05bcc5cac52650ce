package grammar

const (
	leapYear    = `[1-9]\d(?:0[48]|[2468][048]|[13579][26])|(?:[2468][048]|[13579][26])00`
	datePattern = `(?:[1-9]\d{3}-(?:(?:0[1-9]|1[0-2])-(?:0[1-9]|1\d|2[0-8])|(?:0[13-9]|1[0-2])-(?:29|30)|(?:0[13578]|1[02])-31)|(?:` + leapYear + `)-02-29)`
	timePattern = `(?:[01]\d|2[0-3]):[0-5]\d:[0-5]\d(?:\.\d{1,6})?(?:Z|[+-](?:[01]\d|2[0-3]):[0-5]\d)`

	durationDays = `(?:\d{1,4}Y(?:\d{1,2}M(?:\d{1,2}D)?)?|\d{1,4}M(?:\d{1,2}D)?|\d{1,4}D)`
	durationTime = `T(?:\d{1,4}H(?:\d{1,2}M(?:\d{1,2}S)?)?|\d{1,4}M(?:\d{1,2}S)?|\d{1,6}S)`

	// Five labels of 37 characters keep an email address, with its local part, within 254 characters.
	hostLabel   = `[a-zA-Z0-9](?:[a-zA-Z0-9-]{0,35}[a-zA-Z0-9])?`
	hostPattern = hostLabel + `(?:\.` + hostLabel + `){0,4}`
	bytePattern = `(?:25[0-5]|2[0-4]\d|1\d\d|[1-9]?\d)`

	// The URI pattern has no counted repetition: a larger pattern lowers the maxLength that can be
	// counted with it, and pydantic gives every HttpUrl a maxLength.
	uriAuthority = `//(?:[\w.:-]+@)?[\w.-]*(?::\d+)?`
	uriText      = `(?:[\w.~!$&'()*+,;=:@/?-]|%[0-9a-fA-F]{2})*`
)

// formatPatterns has a regex for the common values of each supported format. Other formats are ignored.
var formatPatterns = map[string]string{
	"date":      datePattern,
	"time":      timePattern,
	"date-time": datePattern + "T" + timePattern,
	"duration":  `P(?:\d{1,4}W|` + durationDays + `|` + durationDays + `?` + durationTime + `)`,
	"uuid":      `[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}`,
	"hostname":  hostPattern,
	"email":     `[\w+-](?:\.?[\w+-]){0,30}@` + hostPattern,
	"ipv4":      bytePattern + `(?:\.` + bytePattern + `){3}`,
	"ipv6":      `[0-9a-f]{1,4}(?::[0-9a-f]{1,4}){7}|(?:[0-9a-f]{1,4}(?::[0-9a-f]{1,4}){0,3})?::(?:[0-9a-f]{1,4}(?::[0-9a-f]{1,4}){0,2})?`,
	"uri":       `[a-z][a-z0-9+.-]*:(?:` + uriAuthority + `(?:[/?]` + uriText + `)?|[\w+]` + uriText + `)(?:#` + uriText + `)?`,
}
