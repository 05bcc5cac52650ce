package ort

import (
	"errors"
	"fmt"
	"strings"

	"github.com/ebitengine/purego"

	"github.com/archhost/archhost/devices/native"
)

// apiVersion is the first with Session_GetEpGraphAssignmentInfo.
const apiVersion = 24

// handle is a pointer to one of the runtime's opaque types, and status one that is 0 on success.
type (
	handle uintptr
	status uintptr
)

// api holds the functions of OrtApi that are in use.
type api struct {
	version string

	errorMessage  func(status) string
	releaseStatus func(status)

	createThreading  func(threading *handle) status
	allowSpinning    func(threading handle, allow int32) status
	createEnv        func(level int32, name string, threading handle, env *handle) status
	disableTelemetry func(env handle) status
	registerLibrary  func(env handle, name, path string) status
	devices          func(env handle, list **handle, count *int) status
	deviceProvider   func(device handle) string
	deviceHardware   func(device handle) handle
	hardwareType     func(hardware handle) Hardware

	createOptions  func(options *handle) status
	releaseOptions func(options handle)
	shareThreads   func(options handle) status
	configure      func(options handle, key, value string) status
	appendBuiltIn  func(options handle, name string, keys, values []*byte, count int) status
	appendPlugin   func(options, env handle, device *handle, devices int, keys, values []*byte, count int) status

	createSession    func(env handle, path string, options handle, session *handle) status
	releaseSession   func(session handle)
	assignments      func(session handle, list **handle, count *int) status
	assignedProvider func(subgraph handle, name **byte) status

	createMemoryInfo func(allocator, memory int32, info *handle) status
	createTensor     func(info handle, data []byte, size int, shape []int, rank int, element int32, value *handle) status
	run              func(session, options handle, inputNames []*byte, inputs []handle, inputCount int,
		outputNames []*byte, outputCount int, outputs []handle) status
}

func openAPI(path string) (*api, error) {
	library, err := native.Open(path)
	if err != nil {
		return nil, err
	}
	symbol, err := library.Function("OrtGetApiBase")
	if err != nil {
		return nil, err
	}
	var (
		base    func() *[2]uintptr
		getAPI  func(version uint32) *[409]uintptr
		version func() string
	)
	purego.RegisterFunc(&base, uintptr(symbol))
	purego.RegisterFunc(&getAPI, base()[0])
	purego.RegisterFunc(&version, base()[1])
	table := getAPI(apiVersion)
	if table == nil {
		return nil, fmt.Errorf("%s is ONNX Runtime %s; 1.%d or later is needed", path, version(), apiVersion)
	}
	a := &api{version: version()}
	for index, function := range map[int]any{ // by their indices in OrtApi in onnxruntime_c_api.h, which never change
		2: &a.errorMessage, 93: &a.releaseStatus,
		121: &a.createThreading, 149: &a.allowSpinning, 119: &a.createEnv, 6: &a.disableTelemetry, 301: &a.registerLibrary,
		303: &a.devices, 312: &a.deviceProvider, 316: &a.deviceHardware, 307: &a.hardwareType,
		10: &a.createOptions, 100: &a.releaseOptions, 120: &a.shareThreads, 130: &a.configure, 216: &a.appendBuiltIn, 304: &a.appendPlugin,
		7: &a.createSession, 95: &a.releaseSession, 407: &a.assignments, 408: &a.assignedProvider,
		69: &a.createMemoryInfo, 49: &a.createTensor, 9: &a.run,
	} {
		purego.RegisterFunc(function, table[index])
	}
	return a, nil
}

func (a *api) check(s status) error {
	if s == 0 {
		return nil
	}
	defer a.releaseStatus(s)
	return errors.New(strings.Join(strings.Fields(a.errorMessage(s)), " "))
}

// callInOrder stops at the first call that fails.
func (a *api) callInOrder(calls ...func() status) error {
	for _, call := range calls {
		if err := a.check(call()); err != nil {
			return err
		}
	}
	return nil
}
