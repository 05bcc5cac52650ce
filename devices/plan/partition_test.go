package plan

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/archhost/archhost/abi"
	"github.com/archhost/archhost/devices"
	"github.com/archhost/archhost/devices/quant"
)

// formatPartitions writes each partition as "target: ops", without constants.
func formatPartitions(p *Partitioning) string {
	var partitions []string
	for _, partition := range p.Partitions {
		text := fmt.Sprint(partition.Target, ":")
		for _, n := range partition.Nodes {
			if n.Constant == nil {
				text += " " + string(n.Op)
			}
		}
		partitions = append(partitions, text)
	}
	return strings.Join(partitions, "; ")
}

// newWeightTargets returns targets that each accept the nodes that read one weight, and all nodes without a weight.
func newWeightTargets(names ...string) (targets []Target) {
	for _, name := range names {
		targets = append(targets, Target{Accepts: func(n *Node) bool { return n.WeightName() == "" || n.WeightName() == name }})
	}
	return targets
}

func TestPartitionFollowsThePolicy(t *testing.T) {
	var b builder
	x := b.input(32)
	for range 3 {
		x = b.apply(abi.OpAdd, x, b.apply(abi.OpMatMul, b.apply(abi.OpRMSNorm, x), b.weight(quant.F32, 32, 32)))
	}
	e := b.plan(t, Build, x)
	for expected, policy := range map[string]PartitionPolicy{
		"0: input rms_norm matmul add rms_norm; 1: transfer matmul transfer add rms_norm; 2: transfer matmul transfer add": {
			Targets: newWeightTargets("w0", "w1", "w2"),
		},
		"2: input rms_norm matmul add; 1: transfer rms_norm matmul add; 0: transfer rms_norm matmul add": {
			Targets: newWeightTargets("w2", "w1", "w0"), ReplicateInputs: true, SinkUnaryOps: true,
		},
	} {
		p, err := e.Partition(policy)
		if err != nil {
			t.Fatal(err)
		}
		if actual := formatPartitions(p); actual != expected {
			t.Errorf("got      %s\nexpected %s", actual, expected)
		}
	}
	_, err := e.Partition(PartitionPolicy{Targets: newWeightTargets("w0", "w1")})
	if unsupported, ok := errors.AsType[*devices.UnsupportedOpError](err); !ok || unsupported.Op != abi.OpMatMul {
		t.Errorf("with no target for w2: got %v, expected an UnsupportedOpError for matmul", err)
	}
	if _, err := b.lower(t, x).Partition(PartitionPolicy{Targets: newWeightTargets("w0", "w1", "w2")}); err == nil {
		t.Error("Partition accepted an entry from Lower")
	}
}

func TestPartitionsReuseHostBuffers(t *testing.T) {
	const layerCount = 20
	var b builder
	var names []string
	x := b.input(32)
	for i := range layerCount {
		x = b.apply(abi.OpMatMul, x, b.weight(quant.F32, 32, 32))
		names = append(names, fmt.Sprint("w", i))
	}
	p, err := b.plan(t, Build, x).Partition(PartitionPolicy{Targets: newWeightTargets(names...)})
	if err != nil {
		t.Fatal(err)
	}
	if len(p.Partitions) != layerCount || p.BufferCount != 2 {
		t.Errorf("%d partitions use %d buffers, expected %d and 2", len(p.Partitions), p.BufferCount, layerCount)
	}
}

func TestPluginsCannotUseInternalOps(t *testing.T) {
	for _, op := range []abi.Op{OpTransfer, OpAdapterIndex} {
		if _, err := abi.Infer(&abi.Node{Op: op}, nil); !errors.Is(err, abi.ErrUnknownOp) {
			t.Errorf("%s: got %v, expected ErrUnknownOp", op, err)
		}
	}
}
