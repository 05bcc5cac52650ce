package split

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"github.com/archhost/archhost/abi"
	"github.com/archhost/archhost/devices"
	"github.com/archhost/archhost/devices/plan"
	"github.com/archhost/archhost/devices/quant"
)

// layout is a model after partitioning.
type layout struct {
	plan        *plan.Model
	stages      map[string][]stage // by the model's entry point, in execution order
	shards      []shard            // by device
	bufferCount int
}

// shard is one device's part of the model, with an entry point for each of the device's stages.
type shard struct {
	model  devices.Model
	config devices.Config
}

func (s *shard) isEmpty() bool { return len(s.model.Graph.Entries) == 0 }

// stage is a partition as an entry point of its device's shard.
type stage struct {
	*plan.Partition
	entryName       string
	receives, sends []transfer
}

// transfer is a value that passes between stages through a host buffer.
type transfer struct {
	name        string
	rowSize     int // in elements
	bufferIndex int
}

func (d *Device) layOut(model devices.Model, config devices.Config) (*layout, error) {
	planned, err := plan.Build(model, config)
	if err != nil {
		return nil, err
	}
	if err := planned.AddAdapters(d.Adapters); err != nil {
		return nil, err
	}
	l := &layout{plan: planned, stages: map[string][]stage{}}
	policy := plan.PartitionPolicy{ReplicateInputs: true, SinkUnaryOps: true}
	for i := range d.targets {
		policy.Targets = append(policy.Targets, plan.Target{Accepts: func(n *plan.Node) bool {
			index := d.rule(n.Op, n.WeightName())
			return index == AnyDevice || index == DeviceIndex(i)
		}})
		graph := &abi.Graph{ABI: model.Graph.ABI, Context: model.Graph.Context}
		s := shard{devices.Model{Graph: graph, Weights: map[string]quant.Tensor{}}, config}
		s.config.Outputs = map[string][]string{}
		s.config.Entries = map[string]devices.EntryConfig{}
		l.shards = append(l.shards, s)
	}
	for _, e := range planned.Entries {
		partitioning, err := e.Partition(policy)
		if err != nil {
			return nil, fmt.Errorf("the placement rule returned a device index outside [0, %d): %w", len(d.targets), err)
		}
		l.addStages(e.Name, partitioning)
	}
	return l, nil
}

func (l *layout) addStages(entryName string, partitioning *plan.Partitioning) {
	l.bufferCount = max(l.bufferCount, partitioning.BufferCount)
	listTransfers := func(nodes []*plan.Node) (transfers []transfer) {
		for _, n := range nodes {
			transfers = append(transfers, transfer{n.TransferName(), n.Size(), partitioning.BufferIndex(n)})
		}
		return transfers
	}
	for i, partition := range partitioning.Partitions {
		shard := &l.shards[partition.Target]
		name := fmt.Sprintf("%s:%d", entryName, i)
		if shard.isEmpty() {
			name = abi.EntryMain // a valid graph has this entry point
		}
		entry := partition.Export(name, shard.model.Weights)
		shard.model.Graph.Entries = append(shard.model.Graph.Entries, entry)
		shard.config.Outputs[name] = slices.Sorted(maps.Keys(entry.Outputs))
		shard.config.Entries[name] = devices.EntryConfig{
			MaxTokens:  l.plan.Config.GetMaxTokens(entryName),
			CacheOwner: cmp.Or(l.plan.Config.Entries[entryName].CacheOwner, entryName),
		}
		l.stages[entryName] = append(l.stages[entryName], stage{partition, name, listTransfers(partition.Receives), listTransfers(partition.Sends)})
	}
}
