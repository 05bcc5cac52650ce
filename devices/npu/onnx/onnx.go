// Package onnx writes ONNX models. The field numbers are those of onnx.proto.
package onnx

import (
	"encoding/binary"
	"math"
	"strconv"

	"google.golang.org/protobuf/encoding/protowire"
)

// DataType is a tensor's data type.
type DataType int

// The data types in use.
const (
	Float DataType = 1
	Uint8 DataType = 2
	Int8  DataType = 3
	Int64 DataType = 7
)

const (
	irVersion = 8
	opset     = 17 // the one that all three NPU vendors support
	microsoft = "com.microsoft"
)

// Graph builds an ONNX graph. Values are identified by name.
type Graph struct {
	nodes, otherFields message
	valueCount         int
}

// Attribute is a named integer or list of integers.
type Attribute message

// Int returns an attribute with one integer.
func Int(name string, value int) Attribute {
	return Attribute(message{}.appendString(1, name).appendInt(3, value).appendInt(20, 2))
}

// Ints returns an attribute with a list.
func Ints(name string, values ...int) Attribute {
	return Attribute(message{}.appendString(1, name).appendInt(8, values...).appendInt(20, 7))
}

// Input declares an input of floats.
func (g *Graph) Input(name string, shape []int) {
	g.otherFields = g.otherFields.appendMessage(11, encodeValueInfo(name, shape))
}

// Output declares a value of floats as an output.
func (g *Graph) Output(value string, shape []int) {
	g.otherFields = g.otherFields.appendMessage(12, encodeValueInfo(value, shape))
}

// Op adds a standard operator without attributes and returns its result.
func (g *Graph) Op(op string, inputs ...string) string { return g.addNode("", op, inputs, nil) }

// OpWith adds a standard operator with attributes.
func (g *Graph) OpWith(op string, inputs []string, attributes ...Attribute) string {
	return g.addNode("", op, inputs, attributes)
}

// Contrib adds one of ONNX Runtime's own operators.
func (g *Graph) Contrib(op string, inputs []string, attributes ...Attribute) string {
	return g.addNode(microsoft, op, inputs, attributes)
}

func (g *Graph) addNode(domain, op string, inputs []string, attributes []Attribute) string {
	result := g.newName()
	node := message{}.appendString(1, inputs...).appendString(2, result).appendString(3, op+"_"+result).appendString(4, op).appendString(7, domain)
	for _, a := range attributes {
		node = node.appendMessage(5, message(a))
	}
	g.nodes = g.nodes.appendMessage(1, node)
	return result
}

// Scalar adds a constant number.
func (g *Graph) Scalar(x float64) string { return g.Floats(nil, float32(x)) }

// Floats adds a small constant.
func (g *Graph) Floats(shape []int, values ...float32) string {
	var raw []byte
	for _, x := range values {
		raw = binary.LittleEndian.AppendUint32(raw, math.Float32bits(x))
	}
	return g.addInitializer(Float, shape, message{}.appendMessage(9, raw))
}

// List adds a constant vector of integers, such as a shape.
func (g *Graph) List(values ...int) string {
	var raw []byte
	for _, n := range values {
		raw = binary.LittleEndian.AppendUint64(raw, uint64(n))
	}
	return g.addInitializer(Int64, []int{len(values)}, message{}.appendMessage(9, raw))
}

// External adds a constant whose bytes are in a file beside the model.
func (g *Graph) External(dataType DataType, shape []int, file string, offset, length int) string {
	entry := func(key, value string) message { return message{}.appendString(1, key).appendString(2, value) }
	return g.addInitializer(dataType, shape, message{}.
		appendMessage(13, entry("location", file)).
		appendMessage(13, entry("offset", strconv.Itoa(offset))).
		appendMessage(13, entry("length", strconv.Itoa(length))).
		appendInt(14, 1))
}

func (g *Graph) addInitializer(dataType DataType, shape []int, data message) string {
	name := g.newName()
	g.otherFields = g.otherFields.appendMessage(5, append(message{}.appendInt(1, shape...).appendInt(2, int(dataType)).appendString(8, name), data...))
	return name
}

func (g *Graph) newName() string {
	g.valueCount++
	return "v" + strconv.Itoa(g.valueCount)
}

// Encode returns the serialized ModelProto. Its fields are in the order of their numbers, which OpenVINO relies on.
func (g *Graph) Encode() []byte {
	return message{}.appendInt(1, irVersion).appendString(2, "archhost").
		appendMessage(7, append(g.nodes.appendString(2, "partition"), g.otherFields...)).
		appendMessage(8, message{}.appendString(1, "").appendInt(2, opset)).
		appendMessage(8, message{}.appendString(1, microsoft).appendInt(2, 1))
}

func encodeValueInfo(name string, shape []int) message {
	var axes message
	for _, n := range shape {
		axes = axes.appendMessage(1, message{}.appendInt(1, n))
	}
	return message{}.appendString(1, name).appendMessage(2, message{}.appendMessage(1, message{}.appendInt(1, int(Float)).appendMessage(2, axes)))
}

// message is an encoded protocol buffer. Its methods append a field once for each value.
type message []byte

func (m message) appendInt(field protowire.Number, values ...int) message {
	for _, n := range values {
		m = protowire.AppendVarint(protowire.AppendTag(m, field, protowire.VarintType), uint64(n))
	}
	return m
}

func (m message) appendString(field protowire.Number, values ...string) message {
	for _, s := range values {
		m = m.appendMessage(field, message(s))
	}
	return m
}

func (m message) appendMessage(field protowire.Number, inner message) message {
	return protowire.AppendBytes(protowire.AppendTag(m, field, protowire.BytesType), inner)
}
