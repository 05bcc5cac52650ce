package plan

import (
	"slices"

	"github.com/archhost/archhost/abi"
)

// Schedule is an entry point as a list of stages (dependency levels). The fusion groups of a stage are
// independent, so a device needs one kernel launch, or one barrier, for each stage. Views, constants and
// source ops do not appear in it.
type Schedule struct {
	Stages []*Stage

	nodeInfos []nodeInfo // by node ID
}

// Stage is a set of fusion groups that can run concurrently once the earlier stages have finished.
type Stage struct {
	Groups []*FusionGroup
	// Prologue is the union of the groups' prologues, in order. With many rows, run it once and then
	// the anchors. With one row, each worker can run its own group's prologue and save a barrier.
	Prologue []*Node
}

// FusionGroup is a matmul or sequence op with its fused prologue and epilogue.
type FusionGroup struct {
	// Prologue computes, row by row, the inputs that no earlier stage wrote to memory. Its nodes all have
	// the group's Rows. It may hold KV cache writes, and picks of values from earlier stages.
	Prologue []*Node
	// Anchors is one op that mixes tokens; or one or two matmuls with the same op, input, expert ids,
	// shape and weight format; or empty, if the group is only a prologue.
	Anchors []*Node
	// Epilogue holds elementwise nodes and gathers of the matmuls' size. An input from Anchors or Epilogue has
	// that size too; any other input is a constant, or comes from Prologue or an earlier stage.
	// With ConvEpilogue, it may also hold convolutions.
	Epilogue []*Node
	// ExpertReduction, if set, sums a node of Anchors or Epilogue over its selected experts (the MoE
	// combine), or over equal parts of a dense matmul's result. ReductionEpilogue holds the elementwise nodes that are fused after it.
	ExpertReduction   *Node
	ReductionEpilogue []*Node

	Rows         abi.Rows
	materialized *Node // the node that a group without anchors writes to memory
}

// nodeInfo is the scheduling state of a node that is not a view.
type nodeInfo struct {
	readyStage int          // the first stage whose prologue can read or compute the node
	group      *FusionGroup // that has it as an anchor or in an epilogue
	isReduced  bool         // it is the group's ExpertReduction or in its ReductionEpilogue
	// prologueLength is an upper bound on the ops that a prologue runs to compute the node.
	prologueLength       int
	isComputed           bool // by a stage whose prologues are complete
	writeStage, lastRead int
}

// maxPrologueLength bounds the elementwise and row-wise ops that a prologue runs for one input. A longer
// chain gets a stage of its own, because every group that reads it would otherwise repeat it.
const maxPrologueLength = 256

// Lifetime returns the stages that write and last read a node that is not a view. An output is read after
// the last stage, and a source op is written before the first.
func (s *Schedule) Lifetime(n *Node) (first, last int) {
	return s.nodeInfos[n.ID].writeStage, s.nodeInfos[n.ID].lastRead
}

// IsLiveOut reports whether a later stage or the host reads the node, which must not be a view.
func (s *Schedule) IsLiveOut(n *Node) bool {
	first, last := s.Lifetime(n)
	return last > first
}

// Nodes returns the nodes that the group computes after its prologue, in order.
func (g *FusionGroup) Nodes() []*Node {
	nodes := slices.Concat(g.Anchors, g.Epilogue)
	if g.ExpertReduction != nil {
		nodes = append(append(nodes, g.ExpertReduction), g.ReductionEpilogue...)
	}
	return nodes
}

// NewSchedule schedules each anchor as soon as possible, and each other op as late as possible unless it
// fuses into an epilogue.
func NewSchedule(e *Entry, options FusionOptions) *Schedule {
	s := &Schedule{nodeInfos: make([]nodeInfo, len(e.Nodes))}
	for _, n := range e.Nodes {
		switch {
		case n.Constant != nil || n.Class() == abi.Source:
			s.nodeInfos[n.ID] = nodeInfo{isComputed: true, writeStage: -1, lastRead: -1}
		case !n.isView():
			s.scheduleNode(n, options)
		}
	}
	for i, stage := range s.Stages {
		s.fillPrologues(stage, i)
	}
	for _, n := range e.Nodes {
		if n.isView() {
			continue
		}
		info := s.getInfo(n)
		info.lastRead = info.writeStage
		for _, user := range n.Users {
			info.lastRead = max(info.lastRead, s.getInfo(user).writeStage)
		}
		if n.Output {
			info.lastRead = len(s.Stages)
		}
	}
	return s
}

func (s *Schedule) getInfo(n *Node) *nodeInfo { return &s.nodeInfos[n.ViewSource().ID] }

func (s *Schedule) scheduleNode(n *Node, options FusionOptions) {
	info := s.getInfo(n)
	for _, in := range n.In {
		info.readyStage = max(info.readyStage, s.getInfo(in).readyStage)
	}
	if n.Op.Has(abi.SelectsRows) {
		if in := n.In[0].ViewSource(); s.getInfo(in).group == nil && !s.getInfo(in).isComputed {
			s.materialize(in)
			info.readyStage++
		}
	}
	switch {
	case options.ConvEpilogue && s.canFuseConv(n):
		s.fuseEpilogue(n)
	case n.IsAnchor():
		info.group = &FusionGroup{Anchors: []*Node{n}, Rows: n.Rows}
		s.addGroup(info.readyStage, info.group)
		info.readyStage++
	case options.Epilogues && n.Class() == abi.Elementwise && n.Size() >= options.MinEpilogueSize:
		s.fuseEpilogue(n)
	case options.ExpertReduction && n.Op == abi.OpSum:
		s.fuseExpertReduction(n)
	}
	if info.group != nil {
		return
	}
	info.prologueLength = 1
	for _, in := range n.In {
		info.prologueLength += s.getInfo(in).prologueLength
	}
	isTooLarge := options.MaxPrologueRowSize > 0 && n.Kind == abi.Float && n.Size() > options.MaxPrologueRowSize && len(n.Users) > 1
	needsOwnStage := isTooLarge || info.prologueLength > maxPrologueLength
	if n.Output || needsOwnStage {
		s.materialize(n)
	}
	if needsOwnStage {
		info.readyStage++
		info.prologueLength = 0
	}
}

func (s *Schedule) addGroup(stageIndex int, g *FusionGroup) {
	for len(s.Stages) <= stageIndex {
		s.Stages = append(s.Stages, &Stage{})
	}
	s.Stages[stageIndex].Groups = append(s.Stages[stageIndex].Groups, g)
}

// materialize makes the earliest possible stage write an unfused node to memory.
func (s *Schedule) materialize(n *Node) {
	s.addGroup(s.getInfo(n).readyStage, &FusionGroup{Rows: n.Rows, materialized: n})
}

func (s *Schedule) fillPrologues(stage *Stage, stageIndex int) {
	for _, g := range stage.Groups {
		g.Prologue = s.collectPrologue(g)
		stage.Prologue = append(stage.Prologue, g.Prologue...)
	}
	stage.Prologue = slices.Compact(sortByID(stage.Prologue))
	stage.removeRedundantGroups()
	computed := slices.Clone(stage.Prologue)
	for _, g := range stage.Groups {
		computed = append(computed, g.Nodes()...)
	}
	for _, n := range computed {
		s.getInfo(n).isComputed = true
		s.getInfo(n).writeStage = stageIndex
	}
}

// removeRedundantGroups removes each group that only materializes a node which another group's prologue computes.
func (s *Stage) removeRedundantGroups() {
	isCovered := map[*Node]bool{}
	for _, g := range s.Groups {
		for _, n := range g.Prologue {
			isCovered[n] = isCovered[n] || len(g.Anchors) > 0
		}
	}
	s.Groups = slices.DeleteFunc(s.Groups, func(g *FusionGroup) bool {
		if len(g.Anchors) > 0 {
			return false
		}
		isRedundant := len(g.Prologue) == 0 || isCovered[g.materialized]
		isCovered[g.materialized] = true
		return isRedundant
	})
}

// collectPrologue returns the unfused nodes that a group depends on and no earlier stage computes.
func (s *Schedule) collectPrologue(g *FusionGroup) []*Node {
	var pending, prologue []*Node
	if g.materialized != nil {
		pending = append(pending, g.materialized)
	}
	for _, n := range g.Nodes() {
		pending = append(pending, n.In...)
	}
	isVisited := map[*Node]bool{}
	for len(pending) > 0 {
		n := pending[len(pending)-1].ViewSource()
		pending = pending[:len(pending)-1]
		if info := s.getInfo(n); !info.isComputed && info.group == nil && !isVisited[n] {
			isVisited[n] = true
			prologue = append(prologue, n)
			pending = append(pending, n.In...)
		}
	}
	return sortByID(prologue)
}

func sortByID(nodes []*Node) []*Node {
	slices.SortFunc(nodes, func(a, b *Node) int { return a.ID - b.ID })
	return nodes
}
