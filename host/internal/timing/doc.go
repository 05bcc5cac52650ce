// Package timing holds end-to-end benchmarks of the built program: each command and each HTTP route,
// alternating with llama.cpp as the baseline where it has an equivalent. docs/performance.md has the results.
package timing
