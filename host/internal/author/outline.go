package author

import (
	"cmp"
	"fmt"
	"io"
	"maps"
	"slices"
	"strconv"
	"strings"
	"text/tabwriter"

	"github.com/archhost/archhost/abi"
	"github.com/archhost/archhost/devices"
	"github.com/archhost/archhost/devices/plan"
	"github.com/archhost/archhost/host/internal/load"
)

// Outline is a printable description of a planned model: its sizes, placement and fusion groups.
type Outline struct {
	summary []string
	entries []entryOutline
}

type entryOutline struct {
	name   string
	stages [][]*groupOutline
}

type groupOutline struct {
	lines []nodeOutline
	reads []*groupOutline // the groups of earlier stages that it reads
}

// nodeOutline is one node of a fusion group.
type nodeOutline struct {
	isAnchor             bool
	formula, shape, note string
	position             string
}

// NewOutline describes a planned program.
func NewOutline(p *load.Program) (*Outline, error) {
	lowered, err := plan.Lower(devices.Model{Graph: p.Graph, Weights: p.File.Tensors}, p.Config)
	if err != nil {
		return nil, err
	}
	o := &Outline{summary: []string{
		fmt.Sprintf("%s, ABI %d, %s, trained context %d", p.Plugin.Architecture.Name, p.Graph.ABI, SummarizeGraph(p.Graph), p.Graph.Context),
		"ops: " + strings.Join(listOps(p.Graph), " "),
		fmt.Sprintf("KV cache: %s per token, %s per token within a sliding window; recurrent state: %s per sequence",
			load.FormatBytes(p.Footprint.SumBlockBytes(&p.Config, devices.FullAttention)/devices.PageTokens),
			load.FormatBytes(p.Footprint.SumBlockBytes(&p.Config, devices.SlidingWindow)/devices.PageTokens),
			load.FormatBytes(p.Footprint.SumBlockBytes(&p.Config, devices.Recurrent))),
	}}
	for _, part := range p.Placement {
		o.summary = append(o.summary, fmt.Sprintf("%s runs %s: %s of weights, %s of scratch",
			part.Device, part.Runs, load.FormatBytes(part.Weights), load.FormatBytes(part.Scratch)))
	}
	for _, e := range lowered.Entries {
		o.entries = append(o.entries, outlineEntry(e))
	}
	return o, nil
}

// SummarizeGraph counts a graph's nodes and ops.
func SummarizeGraph(g *abi.Graph) string {
	nodes := 0
	for _, e := range g.Entries {
		nodes += len(e.Nodes)
	}
	return fmt.Sprintf("%d nodes of %d ops", nodes, len(listOps(g)))
}

func listOps(g *abi.Graph) []string {
	used := map[string]bool{}
	for _, e := range g.Entries {
		for _, n := range e.Nodes {
			used[string(n.Op)] = true
		}
	}
	return slices.Sorted(maps.Keys(used))
}

func outlineEntry(e *plan.Entry) entryOutline {
	outputs := map[*plan.Node][]string{}
	for _, name := range slices.Sorted(maps.Keys(e.Outputs)) {
		root := e.Outputs[name].ViewSource()
		outputs[root] = append(outputs[root], "output "+sanitizeLabel(name))
	}
	outline := entryOutline{name: sanitizeLabel(e.Name)}
	producers := map[*plan.Node]*groupOutline{}
	for _, stage := range plan.NewSchedule(e, plan.FusionOptions{Epilogues: true, ExpertReduction: true}).Stages {
		var groups []*groupOutline
		stageProducers := map[*plan.Node]*groupOutline{}
		for _, group := range stage.Groups {
			outlined := &groupOutline{}
			for _, n := range slices.Concat(group.Prologue, group.Nodes()) {
				outlined.lines = append(outlined.lines, describeNode(n, slices.Contains(group.Anchors, n), outputs[n]))
				stageProducers[n] = cmp.Or(stageProducers[n], outlined)
				for _, in := range n.In {
					if from := producers[in.ViewSource()]; from != nil && !slices.Contains(outlined.reads, from) {
						outlined.reads = append(outlined.reads, from)
					}
				}
			}
			groups = append(groups, outlined)
		}
		maps.Copy(producers, stageProducers)
		outline.stages = append(outline.stages, groups)
	}
	return outline
}

func describeNode(n *plan.Node, isAnchor bool, notes []string) nodeOutline {
	words := []string{fmt.Sprintf("%%%d = %s", n.ID, n.Op)}
	for _, in := range n.In {
		in = in.ViewSource()
		switch {
		case in.Constant != nil && in.Constant.Name != "":
			words = append(words, sanitizeLabel(in.Constant.Name))
			notes = append(notes, fmt.Sprintf("%v %v %s", in.Constant.Type, in.Type, load.FormatBytes(int64(in.Constant.Bytes()))))
		case in.Constant != nil:
			words = append(words, "static"+in.Type.String())
		case in.Op.Class() == abi.Source:
			words = append(words, strings.TrimSpace(string(in.Op)+" "+sanitizeLabel(in.Attrs.Name)))
		default:
			words = append(words, fmt.Sprintf("%%%d", in.ID))
		}
	}
	if s := n.State; s != nil && n.Op.State() == abi.Recurrent {
		notes = append(notes, fmt.Sprintf("recurrent state %v %s per sequence", s.Type, load.FormatBytes(int64(s.Bytes))))
	} else if s != nil {
		notes = append(notes, fmt.Sprintf("KV cache %v %s per token", s.Type, load.FormatBytes(int64(s.Bytes/devices.PageTokens))))
	}
	if n.Attrs.Window > 0 {
		notes = append(notes, fmt.Sprint("window ", n.Attrs.Window))
	}
	return nodeOutline{isAnchor, strings.Join(words, " "), n.Type.String(), strings.Join(notes, ", "), sanitizeLabel(n.At)}
}

// sanitizeLabel truncates and escapes a plugin's string for printing.
func sanitizeLabel(text string) string {
	quoted := strconv.Quote(fmt.Sprintf("%.80s", text))
	return quoted[1 : len(quoted)-1]
}

// WriteText lists the fusion groups (the column JOB) as stage.index. An asterisk marks a group's anchor ops.
func (o *Outline) WriteText(w io.Writer) error {
	table := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, strings.Join(o.summary, "\n"))
	for _, e := range o.entries {
		fmt.Fprintf(table, "\nentry %s: %d stages\nJOB\t  NODE\tSHAPE\tSOURCE\tBYTES\n", e.name, len(e.stages))
		for stage, groups := range e.stages {
			for i, group := range groups {
				number := fmt.Sprintf("%d.%d", stage, i)
				for _, l := range group.lines {
					mark := " "
					if l.isAnchor {
						mark = "*"
					}
					fmt.Fprintf(table, "%s\t%s %s\t%s\t%s\t%s\n", number, mark, l.formula, l.shape, l.position, l.note)
					number = ""
				}
			}
		}
	}
	return table.Flush()
}
