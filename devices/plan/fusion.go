package plan

import (
	"slices"

	"github.com/archhost/archhost/abi"
	"github.com/archhost/archhost/devices/quant"
)

// FusionOptions lists the fusions that a device has kernels for.
type FusionOptions struct {
	Epilogues       bool
	ExpertReduction bool // fuse the MoE combine into the routed matmul; requires Epilogues
	ConvEpilogue    bool // fuse a convolution into the matmul that produces its input; only for steps of one token
	MinEpilogueSize int  // the minimum number of elements in a row of an epilogue
	// MaxPrologueRowSize, unless 0, gives a stage of its own to a larger value that several ops of a prologue would read.
	MaxPrologueRowSize int
}

// The limits on a fused sum of parts of a dense matmul's result, such as the streams of a hyper-connection.
const (
	maxSummedParts      = 8
	summedPartAlignment = 16 // a part's rows of the weight must fill whole tiles
)

// fuseEpilogue adds the elementwise node n to the matmul group that produces its latest inputs, if there is
// one. If two groups produce them, as gate and up do in SwiGLU, it merges the groups.
func (s *Schedule) fuseEpilogue(n *Node) {
	info := s.getInfo(n)
	var groups []*FusionGroup
	hasReducedInput, hasUnreducedInput := false, false
	for _, in := range n.In {
		producer := s.getInfo(in)
		if producer.readyStage < info.readyStage {
			continue
		}
		if producer.group == nil || producer.group.Anchors[0].Class() != abi.MatMul || in.Size() != n.Size() {
			return
		}
		hasReducedInput = hasReducedInput || producer.isReduced
		hasUnreducedInput = hasUnreducedInput || !producer.isReduced
		if !slices.Contains(groups, producer.group) {
			groups = append(groups, producer.group)
		}
	}
	if hasReducedInput && hasUnreducedInput || len(groups) > 2 || len(groups) == 2 && !canMergeGroups(groups[0], groups[1]) {
		return
	}
	g := groups[0]
	if len(groups) == 2 {
		s.mergeGroups(g, groups[1], s.Stages[info.readyStage-1])
	}
	info.group = g
	info.isReduced = hasReducedInput
	epilogue := &g.Epilogue
	if hasReducedInput {
		epilogue = &g.ReductionEpilogue
	}
	for _, in := range n.In {
		if source := in.ViewSource(); s.canFuseGather(source, n) {
			*s.getInfo(source) = *info
			*epilogue = append(*epilogue, source)
		}
	}
	*epilogue = append(*epilogue, n)
}

// canFuseGather reports whether gather reads an F32 table, such as the biases of experts, only to give user one
// element for each of its own. A gather that has a stage of its own has no prologue length.
func (s *Schedule) canFuseGather(gather, user *Node) bool {
	return gather.Op == abi.OpGather && gather.In[0].Constant.Type == quant.F32 && gather.Size() == user.Size() &&
		len(gather.Users) == 1 && !gather.Output && s.getInfo(gather).group == nil && s.getInfo(gather).prologueLength > 0
}

// canFuseConv reports whether n is a convolution of the one row that a dense matmul group produces.
func (s *Schedule) canFuseConv(n *Node) bool {
	if n.Op != abi.OpConv {
		return false
	}
	g := s.getInfo(n.In[0]).group
	return g != nil && g.Anchors[0].Op == abi.OpMatMul && g.Anchors[0].Last() == n.Size()
}

// canMergeGroups reports whether one kernel can compute the matmuls of both groups: see FusionGroup.Anchors.
func canMergeGroups(a, b *FusionGroup) bool {
	x, y := a.Anchors[0], b.Anchors[0]
	return len(a.Anchors)+len(b.Anchors) == 2 && a.ExpertReduction == nil && b.ExpertReduction == nil &&
		x.Op == y.Op && x.In[1].Constant.Type == y.In[1].Constant.Type && slices.Equal(x.Shape, y.Shape) &&
		x.In[0].ViewSource() == y.In[0].ViewSource() && x.In[0].Last() == y.In[0].Last() &&
		(x.Op != abi.OpMatMulRouted || x.In[2].ViewSource() == y.In[2].ViewSource() && x.In[1].Shape[0] == y.In[1].Shape[0])
}

func (s *Schedule) mergeGroups(destination, source *FusionGroup, stage *Stage) {
	for _, n := range source.Nodes() {
		s.getInfo(n).group = destination
	}
	destination.Anchors = append(destination.Anchors, source.Anchors...)
	destination.Epilogue = append(destination.Epilogue, source.Epilogue...)
	stage.Groups = slices.DeleteFunc(stage.Groups, func(g *FusionGroup) bool { return g == source })
}

// fuseExpertReduction adds the sum n to the group of a matmul, if it reduces the expert axis of a routed one, or
// adds equal parts of the result of a dense one.
func (s *Schedule) fuseExpertReduction(n *Node) {
	in := n.In[0]
	g := s.getInfo(in).group
	if g == nil || g.ExpertReduction != nil || n.Attrs.Axis != 0 {
		return
	}
	anchor := g.Anchors[0]
	sumsExperts := anchor.Op == abi.OpMatMulRouted && slices.Equal(in.Shape, anchor.Shape)
	sumsParts := anchor.Op == abi.OpMatMul && anchor.Size() == anchor.Last() && in.Shape[0] <= maxSummedParts && n.Size()%summedPartAlignment == 0
	if !sumsExperts && !sumsParts {
		return
	}
	g.ExpertReduction = n
	s.getInfo(n).group = g
	s.getInfo(n).isReduced = true
}
