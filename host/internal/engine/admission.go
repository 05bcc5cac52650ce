package engine

import (
	"errors"
	"slices"

	"github.com/archhost/archhost/devices"
)

// admit starts waiting sequences while they fit. If the next does not fit, and another request runs
// at least two sequences more than its own, it preempts one of those. With a difference of one, the
// two requests would preempt each other forever.
func (sc *scheduler) admit() error {
	for !sc.isAdmissionBlocked {
		s := sc.queue.findNext(sc.waitsForPrefix)
		if s == nil {
			break
		}
		started, err := sc.tryStart(s)
		if err != nil {
			return err
		}
		if started {
			continue
		}
		if victim := sc.findPreemptionVictim(); victim != nil && victim.group.runningCount >= s.group.runningCount+2 {
			sc.preempt(victim)
		} else {
			sc.isAdmissionBlocked = true
		}
	}
	return nil
}

// tryStart makes s a running sequence, and reports whether there was capacity for it.
func (sc *scheduler) tryStart(s *sequence) (bool, error) {
	if len(sc.running) >= sc.maxRunning {
		return false, nil
	}
	kvCache := sc.kvCache
	hit, matchLength := &kvCache.root, 0
	if sc.usesPrefixCache(s) {
		hit, matchLength = kvCache.findLongestHit(s.getCacheKey(), s.serial)
	}
	// One reserved page for each running sequence keeps s from being preempted at once.
	allocation, err := kvCache.allocateSequence(hit, len(s.tokens), len(sc.running))
	if allocation == nil && len(sc.running) == 0 && (err == nil || errors.Is(err, devices.ErrOutOfMemory)) {
		kvCache.evictAll() // there is no free block for the copy-on-write of the hit
		allocation, err = kvCache.allocateSequence(&kvCache.root, len(s.tokens), 0)
	}
	if allocation == nil {
		return false, err
	}
	allocation.media = s.layout
	s.allocation = allocation
	if s.status == statusWaiting {
		s.admissionTime = sc.now()
		s.usage.Cached = s.computedCount
		s.usage.Processed = s.computedCount
		sc.stats.CachedTokens += int64(s.computedCount)
		sc.stats.CacheHits += int64(min(s.computedCount, 1))
	}
	sc.queue.setStatus(s, statusRunning)
	sc.running = append(sc.running, s)
	sc.chooseResumePoints(s, matchLength)
	return true, sc.speculator.drafter.start(s)
}

func (sc *scheduler) usesPrefixCache(s *sequence) bool {
	return !s.NoCache && sc.kvCache.isCachingEnabled()
}

// chooseResumePoints selects where later hits on the prompt of s may end: after each message, and
// before the last token for a repeat of the whole prompt. A model that needs checkpoints also gets
// one at the page in which s diverges from the cached prompt that it matched for matchLength tokens.
func (sc *scheduler) chooseResumePoints(s *sequence, matchLength int) {
	s.resumePoints = nil
	if !sc.usesPrefixCache(s) {
		return
	}
	for _, boundary := range s.Boundaries {
		s.addResumePoint(resumePoint{position: boundary.Tokens, isHighPriority: boundary.IsHighPriority})
	}
	lastIndex := s.usage.Prompt - 1
	s.addResumePoint(resumePoint{position: lastIndex, condition: hitCondition{suffix: []int32{s.tokens[lastIndex]}}})
	if sc.kvCache.supportsTruncation() {
		return
	}
	if divergence := roundDownToPage(matchLength); divergence >= s.computedCount+devices.PageTokens {
		s.addResumePoint(resumePoint{position: divergence})
	}
	// Within the checkpoint budget, keep the first point, which ends the system prompt, and the latest ones.
	if excess := len(s.resumePoints) - sc.kvCache.budget.Checkpoints; excess > 0 {
		s.resumePoints = slices.Delete(s.resumePoints, 1, 1+excess)
	}
}

// addResumePoint adds a point, unless it is outside the tokens that s has yet to prefill.
func (s *sequence) addResumePoint(point resumePoint) {
	if point.position <= s.computedCount || point.position >= len(s.tokens) {
		return
	}
	point.slot = noBlock
	index, found := slices.BinarySearchFunc(s.resumePoints, point.position, func(p resumePoint, position int) int {
		return p.position - position
	})
	if !found {
		s.resumePoints = slices.Insert(s.resumePoints, index, point)
	} else if point.isHighPriority {
		s.resumePoints[index].isHighPriority = true
	}
}

// prefixSource is a running sequence that is prefilling the first length tokens of a waiting one.
type prefixSource struct {
	sequence *sequence
	length   int
}

// waitsForPrefix reports whether s should wait for a running sequence to compute at least a page of
// a common prefix. The prefix ends where a hit may, so the wait reveals no more than a hit would.
func (sc *scheduler) waitsForPrefix(s *sequence) bool {
	if source := s.prefixSource; source.sequence != nil {
		if source.sequence.status == statusRunning && source.sequence.computedCount < source.length {
			return true
		}
		s.prefixSource = prefixSource{}
	}
	if !sc.usesPrefixCache(s) {
		return false
	}
	for _, other := range sc.running {
		if other.countUncomputed() < devices.PageTokens || !sc.usesPrefixCache(other) {
			continue
		}
		commonLength := min(s.getCacheKey().countCommonPrefix(other.getCacheKey()), len(s.tokens)-1, len(other.tokens)-1)
		length := roundDownToPage(commonLength)
		for _, point := range other.resumePoints {
			if point.position <= commonLength && point.condition.admits(s.tokens[point.position:], s.serial) {
				length = max(length, point.position)
			}
		}
		if length >= other.computedCount+devices.PageTokens {
			s.prefixSource = prefixSource{other, length}
			other.addResumePoint(resumePoint{position: length})
			return true
		}
	}
	return false
}
