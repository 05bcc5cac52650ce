package measure

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
)

// Baseline is a baseline engine's llama-bench or llama-batched-bench program, with extra flags.
type Baseline struct {
	Program string
	Flags   []string
}

// UnmarshalText reads "PROGRAM -flag value ...". The program's path may have spaces.
func (b *Baseline) UnmarshalText(text []byte) (err error) {
	program, _, _ := strings.Cut(string(text), " -")
	b.Flags = strings.Fields(string(text[len(program):]))
	b.Program, err = exec.LookPath(strings.TrimSpace(program))
	return err
}

func (b Baseline) String() string { return strings.Join(append([]string{b.Program}, b.Flags...), " ") }

// MeasureThroughput runs the case once and returns tokens/s: of decode if c.Decode > 0, else of prefill.
// The result is 0 for a case that the program does not support.
func (b Baseline) MeasureThroughput(ctx context.Context, model string, threads int, c Case) (float64, error) {
	args := b.buildArguments(ctx, c)
	if args == nil {
		return 0, nil
	}
	args = append(append([]string{"-m", model, "-t", strconv.Itoa(threads)}, args...), b.Flags...)
	// llama-batched-bench prints through an asynchronous logger. Under CPU load it can exit with status 0
	// before the logger has written the result.
	const maxAttempts = 8
	for attempt := 1; ; attempt++ {
		out, err := b.runProgram(ctx, args)
		if err != nil {
			return 0, err
		}
		if len(bytes.TrimSpace(out)) > 0 || attempt == maxAttempts {
			return parseRate(out, c)
		}
	}
}

// runProgram returns the program's standard output. An error includes the last line of its standard error.
func (b Baseline) runProgram(ctx context.Context, args []string) ([]byte, error) {
	var stderr bytes.Buffer
	cmd := exec.CommandContext(ctx, b.Program, args...)
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	if err != nil {
		stderrText := strings.TrimSpace(stderr.String())
		return nil, fmt.Errorf("%s: %w: %s", b.Program, err, stderrText[strings.LastIndexByte(stderrText, '\n')+1:])
	}
	return out, nil
}

func (b Baseline) buildArguments(ctx context.Context, c Case) []string {
	formatArguments := func(format string, values ...any) []string { return strings.Fields(fmt.Sprintf(format, values...)) }
	batched := strings.Contains(filepath.Base(b.Program), "batched")
	switch {
	case batched && c.Streams > 1 && c.Depth == 0 && c.Prompt > 0:
		return formatArguments("-npp %d -ntg %d -npl %d -c %d --output-format jsonl", c.Prompt, c.Decode, c.Streams, c.Streams*(c.Context()+256))
	case batched || c.Streams > 1:
		return nil
	case c.Depth == 0:
		return formatArguments("-p %d -n %d -r 1 -o json", c.Prompt, c.Decode)
	}
	help, _ := exec.CommandContext(ctx, b.Program, "--help").CombinedOutput() // the exit code of --help varies by version
	switch {
	case bytes.Contains(help, []byte("--n-depth")):
		return formatArguments("-p %d -n %d -d %d -r 1 -o json", c.Prompt, c.Decode, c.Depth)
	case c.Prompt == 0: // ik_llama.cpp has -gp instead of --n-depth
		return formatArguments("-p 0 -n 0 -gp %d,%d -r 1 -o json", c.Depth, c.Decode)
	}
	return nil
}

// parseRate reads the first JSON object in a baseline's output, which may have other lines around it.
func parseRate(out []byte, c Case) (float64, error) {
	var row struct {
		Mean    float64 `json:"avg_ts"`
		Prefill float64 `json:"speed_pp"`
		Decode  float64 `json:"speed_tg"`
	}
	err := json.NewDecoder(bytes.NewReader(out[max(0, bytes.IndexByte(out, '{')):])).Decode(&row)
	if c.Decode > 0 {
		row.Prefill = row.Decode
	}
	if rate := max(row.Mean, row.Prefill); err == nil && rate > 0 {
		return rate, nil
	}
	return 0, fmt.Errorf("the baseline printed no throughput in llama-bench's JSON: %.80q", out)
}
