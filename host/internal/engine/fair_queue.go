package engine

import (
	"cmp"
	"slices"
)

// requestGroup is the sequences of one request: its n choices, or its batch of embedding inputs.
// It is the unit of fairness.
type requestGroup struct {
	id           string
	waiting      []*sequence // in order of admission
	runningCount int
	// queueOrder breaks ties between groups, lowest first. A group moves to the back whenever one
	// of its sequences finishes, which gives round-robin order, and to the front on preemption.
	queueOrder int64
}

// fairQueue orders waiting sequences so that each request gets an equal share of the running ones.
type fairQueue struct {
	groups       []*requestGroup // those with a waiting or running sequence
	waitingCount int
	clock        int64
}

// add queues the sequences of one call. They join the group with their ID, if it is not empty.
func (q *fairQueue) add(sequences []*sequence) {
	id := sequences[0].ID
	index := slices.IndexFunc(q.groups, func(g *requestGroup) bool { return g.id == id && id != "" })
	if index < 0 {
		index = len(q.groups)
		q.groups = append(q.groups, &requestGroup{id: id, queueOrder: q.tick()})
	}
	group := q.groups[index]
	for _, s := range sequences {
		s.group = group
	}
	group.waiting = append(group.waiting, sequences...)
	q.waitingCount += len(sequences)
}

func (q *fairQueue) tick() int64 {
	q.clock++
	return q.clock
}

// findNext returns the sequence to admit next, or nil: the first that is not deferred, from the
// group with the fewest running sequences.
func (q *fairQueue) findNext(isDeferred func(*sequence) bool) *sequence {
	if q.waitingCount == 0 {
		return nil
	}
	slices.SortFunc(q.groups, func(a, b *requestGroup) int {
		return cmp.Or(a.runningCount-b.runningCount, cmp.Compare(a.queueOrder, b.queueOrder))
	})
	for _, group := range q.groups {
		for _, s := range group.waiting {
			if !isDeferred(s) {
				return s
			}
		}
	}
	return nil
}

// setStatus changes the status of s, and updates its group to match.
func (q *fairQueue) setStatus(s *sequence, status sequenceStatus) {
	group := s.group
	if s.status == statusRunning {
		group.runningCount--
	} else {
		index := slices.Index(group.waiting, s)
		group.waiting = slices.Delete(group.waiting, index, index+1)
		q.waitingCount--
	}
	s.status = status
	switch status {
	case statusRunning:
		group.runningCount++
	case statusPreempted:
		group.waiting = slices.Insert(group.waiting, 0, s)
		group.queueOrder = -q.tick()
		q.waitingCount++
	case statusFinished:
		group.queueOrder = q.tick()
		if group.runningCount+len(group.waiting) == 0 {
			q.groups = slices.DeleteFunc(q.groups, func(g *requestGroup) bool { return g == group })
		}
	}
}

// removeCanceled finishes the waiting sequences that are canceled.
func (q *fairQueue) removeCanceled() {
	for _, group := range slices.Clone(q.groups) {
		for _, s := range slices.Clone(group.waiting) {
			if s.canceled.Load() {
				q.setStatus(s, statusFinished)
			}
		}
	}
}
