package cpu

import (
	"github.com/archhost/archhost/devices"
	"github.com/archhost/archhost/devices/cpu/kernels"
	"github.com/archhost/archhost/devices/cpu/threadpool"
	"github.com/archhost/archhost/devices/sampling"
)

// job is a thread pool job. prepare runs first, on one thread, and returns the task count for the current step.
type job interface {
	prepare() int
	threadpool.Job
}

// worker holds one thread's kernels and private memory.
type worker struct {
	*kernels.Set
	scratch *kernels.Scratch
	local   []byte    // the values that do not outlive a rowJob
	temp    []float32 // scratch memory for one op or task
	sampler sampling.Sampler
}

// jobGroup runs independent jobs as one, with no barrier between them.
type jobGroup struct {
	jobs []job
	ends []int // cumulative task counts
}

func (g *jobGroup) prepare() (tasks int) {
	for i, s := range g.jobs {
		tasks += s.prepare()
		g.ends[i] = tasks
	}
	return tasks
}

func (g *jobGroup) RunTasks(workerIndex, first, end int) {
	start := 0
	for i, s := range g.jobs {
		if from, to := max(first, start), min(end, g.ends[i]); from < to {
			s.RunTasks(workerIndex, from-start, to-start)
		}
		start = g.ends[i]
	}
}

// perSequenceJob is a job with the same number of tasks for each sequence.
type perSequenceJob struct {
	*program
	tasks int
	run   func(w *worker, s *devices.Sequence, firstRow, task int)
}

func (p *perSequenceJob) prepare() int { return len(p.batch.Sequences) * p.tasks }

func (p *perSequenceJob) RunTasks(workerIndex, first, end int) {
	for task := first; task < end; task++ {
		i := task / p.tasks
		p.run(p.workers[workerIndex], &p.batch.Sequences[i], p.sequenceStartRows[i], task%p.tasks)
	}
}
