package chat

import (
	"fmt"
	"time"

	"github.com/archhost/archhost/internal/worker"
)

var workerLimits = worker.Limits{
	Timeout:       1500 * time.Millisecond,
	TimeoutPerMiB: 250 * time.Millisecond,
	Memory:        1 << 30,
	Children:      2, // each has an RSS of about 27 MiB
}

// A request above either threshold is large. If it exceeds workerLimits, the cause is its size and
// not the template: some published templates take time quadratic in the message count.
const (
	largeRequestBytes    = 1 << 20
	largeRequestMessages = 1 << 10
)

// Each concatenation in a template leaves a copy of its operands as garbage. For a request above
// eagerGCBytes the worker therefore lowers GOGC to eagerGCPercent.
const (
	eagerGCBytes   = 2 << 20
	eagerGCPercent = 10
)

// largeRenderSemaphore admits one large request at a time, over all models, which bounds the total
// memory of the workers. Other requests do not wait for it.
var largeRenderSemaphore = make(chan struct{}, 1)

func (w *workerRequest) countBytes() (byteCount int) {
	for _, text := range w.listBulkStrings() {
		byteCount += len(*text)
	}
	for _, m := range w.Request.Messages {
		byteCount += len(m.Role) + len(m.Name) + len(m.ToolCallID)
		for _, c := range m.ToolCalls {
			byteCount += len(c.ID) + len(c.Name)
		}
	}
	for _, tool := range w.Request.Tools {
		byteCount += len(tool)
	}
	for _, value := range w.Variables {
		byteCount += len(value)
	}
	return byteCount
}

func (w *workerRequest) isLarge() bool {
	return len(w.Request.Messages) > largeRequestMessages || w.countBytes() > largeRequestBytes
}

func (w *workerRequest) describeTooLarge(cause error) string {
	return fmt.Sprintf("%d messages and %d tools are too large to render: %v", len(w.Request.Messages), len(w.Request.Tools), cause)
}
