package timing

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/archhost/archhost/internal/testenv"
)

// maxPeakMiB bounds the summed RSS of a server with a tiny model and of its workers, under any mix of requests.
const maxPeakMiB = 400

// encodedRequest is a POST request whose body is ready to send.
type encodedRequest struct {
	path string
	body []byte
}

func repeatRequest(count int, path string, body object) []encodedRequest {
	return slices.Repeat([]encodedRequest{{path, encodeJSON(body)}}, count)
}

// buildLoads returns, by name, groups of the largest requests of one kind, both accepted and rejected ones.
func buildLoads() map[string][]encodedRequest {
	const countPath = "/v1/messages/count_tokens"
	const maxText = 8<<20 - 4096
	fill := func(unit string, size int) string { return strings.Repeat(unit, size/len(unit)) }
	newChat := func(unit string, size int) object {
		return newChatBody("messages", []object{{"role": "user", "content": fill(unit, size)}})
	}
	newTokenize := func(unit string, size int) object { return object{"content": fill(unit, size), "with_pieces": true} }
	newGrammar := func(number, size int) object {
		return newChatBody("grammar", fmt.Sprintf(`root ::= "%d" %s`, number, fill(". ", size)))
	}
	newTools := func(valueCount int) object {
		function := object{"name": "f", "parameters": object{"enum": make([]int, valueCount)}}
		return newChatBody("tools", []object{{"type": "function", "function": function}})
	}
	longestRun := fill("in", 260_000) + " "
	call := object{"function": object{"name": "f", "arguments": `{"a":[` + strings.Repeat("{},", 130_000) + `1]}`}}

	grammars := repeatRequest(1, chatPath, newGrammar(0, 1<<20))
	for number := range 16 {
		grammars = append(grammars, repeatRequest(1, chatPath, newGrammar(number, 100_000))...)
	}
	return map[string][]encodedRequest{
		"grammars": grammars,
		"oversized": slices.Concat(
			repeatRequest(1, "/tokenize", newTokenize("a b. c, ", 32<<20)),
			repeatRequest(10, chatPath, newChat("a b. c, ", 32<<20))),
		"chats": slices.Concat(
			repeatRequest(10, chatPath, newChat("a b. c, ", maxText)),
			repeatRequest(8, chatPath, newChat("1,", 250_000))),
		"tokenize": repeatRequest(2, "/tokenize", newTokenize("1,", 4<<20)),
		"count":    repeatRequest(2, countPath, newChat("1,", maxText)),
		"unsplittable": slices.Concat(
			repeatRequest(3, "/tokenize", newTokenize("in", 4<<20)),
			repeatRequest(3, chatPath, newChat("in", 2_000_000)),
			repeatRequest(2, countPath, newChat(longestRun, maxText)),
			repeatRequest(4, countPath, newChat(longestRun, 1<<20)),
			repeatRequest(4, countPath, newChat(longestRun, 1<<18))),
		"values": slices.Concat(
			repeatRequest(1, chatPath, newTools(1_900_000)),
			repeatRequest(4, chatPath, newTools(260_000)),
			repeatRequest(4, chatPath, newTools(25_000)),
			repeatRequest(2, chatPath, newChatBody("chat_template_kwargs", object{"x": slices.Repeat([]object{{"a": 1}}, 130_000)})),
			repeatRequest(4, chatPath, newChatBody("messages", []object{{"role": "user", "content": "x"}, {"role": "assistant", "tool_calls": []object{call}}})),
			repeatRequest(2, chatPath, newChatBody("json_schema", buildSchema(0, 20_000))),
			repeatRequest(2, "/detokenize", object{"tokens": make([]int, 2_000_000)})),
		"markdown": slices.Concat(
			repeatRequest(2, "/markdown", object{"text": fill("|a", 800) + "|\n" + fill("|-", 800) + "|\n" + fill("x\n", 800)}),
			repeatRequest(2, "/markdown", object{"text": fill("*a* ", 260_000)})),
	}
}

// BenchmarkPeakMemory sends each load to a new server at once, and then all of them together. It reports
// the peak RSS of the server and its workers, and fails above maxPeakMiB or on a 5xx. It needs Linux.
func BenchmarkPeakMemory(b *testing.B) {
	host := buildHost(b)
	model := testenv.SynthesizeModel(b, "qwen2")
	loads := buildLoads()
	loads["all"] = slices.Concat(slices.Collect(maps.Values(loads))...)
	for _, name := range slices.Sorted(maps.Keys(loads)) {
		b.Run(name, func(b *testing.B) {
			s := startServer(b, host, model, "-c", "4096")
			s.sendUntilAdmitted(b, encodedRequest{chatPath, encodeJSON(newChatBody("seed", 1))})
			idle := readTreeRSS(s.pid)
			if idle == 0 {
				b.Skip("/proc has no RSS for the server")
			}
			stopSampling := startPeakSampler(s.pid)
			for b.Loop() {
				var group sync.WaitGroup
				for _, i := range rand.Perm(len(loads[name])) {
					group.Go(func() { s.sendUntilAdmitted(b, loads[name][i]) })
				}
				group.Wait()
			}
			peak := stopSampling()
			b.ReportMetric(idle, "idle-MiB")
			b.ReportMetric(peak, "peak-MiB")
			if peak >= maxPeakMiB {
				b.Errorf("the peak RSS is %.0f MiB, expected less than %d", peak, maxPeakMiB)
			}
		})
	}
}

// sendUntilAdmitted retries after each 429.
func (s *server) sendUntilAdmitted(b *testing.B, r encodedRequest) {
	status, responseBody := s.send(r.path, r.body)
	for status == http.StatusTooManyRequests {
		time.Sleep(time.Second/2 + rand.N(time.Second))
		status, responseBody = s.send(r.path, r.body)
	}
	if status == 0 || status >= http.StatusInternalServerError {
		b.Errorf("%s with %d bytes: status %d: %.300s", r.path, len(r.body), status, responseBody)
	}
}

// startPeakSampler samples readTreeRSS every 10 ms until stop, which returns the maximum.
func startPeakSampler(pid int) (stop func() float64) {
	stopped := make(chan struct{})
	peakMiB := 0.0
	go func() {
		for ticks := time.Tick(10 * time.Millisecond); ; {
			select {
			case <-ticks:
				peakMiB = max(peakMiB, readTreeRSS(pid))
			case <-stopped:
				return
			}
		}
	}()
	return func() float64 {
		stopped <- struct{}{}
		return peakMiB
	}
}

// readTreeRSS returns the summed RSS of a process and its descendants, in MiB. Shared pages count once for each process.
func readTreeRSS(pid int) float64 {
	var totalPages, residentPages, child int
	if _, err := fmt.Sscan(readProcFile(fmt.Sprintf("/proc/%d/statm", pid)), &totalPages, &residentPages); err != nil {
		return 0 // the process has exited
	}
	mebibytes := float64(residentPages*os.Getpagesize()) / (1 << 20)
	for _, path := range must(filepath.Glob(fmt.Sprintf("/proc/%d/task/*/children", pid))) {
		for field := range strings.FieldsSeq(readProcFile(path)) {
			must(fmt.Sscan(field, &child))
			if !isBeforeExec(child, pid) {
				mebibytes += readTreeRSS(child)
			}
		}
	}
	return mebibytes
}

// isBeforeExec reports whether child still shares its parent's address space after vfork, and so its RSS.
func isBeforeExec(child, parent int) bool {
	return readProcFile(fmt.Sprintf("/proc/%d/auxv", child)) == readProcFile(fmt.Sprintf("/proc/%d/auxv", parent))
}

// readProcFile returns "" for a process or thread that has exited.
func readProcFile(path string) string {
	data, _ := os.ReadFile(path)
	return string(data)
}
